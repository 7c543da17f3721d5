//! What the user sees while a watch runs: lines, or the live view with its keys.
//!
//! The view has a thread of its own, so that it answers while the watch waits for trace-cmd.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kvmlat_record::{Observer, Progress, Signals};
use kvmlat_watch::{SpikeNotice, Status};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use rustix::process::{Signal, getpid, kill_process};

use super::printer::{Line, Printer};
use crate::present::watch::{Screen, draw, lines};
use crate::terminal;

/// The longest time between two frames.
const FRAME: Duration = Duration::from_millis(200);
/// The messages that are printed again when the view has closed.
const KEPT_MESSAGES: usize = 50;

/// The values of `--format`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A live view of the whole terminal
    View,
    /// A line for each spike, and a status line now and then
    Text,
    /// The same as one JSON object a line
    Json,
}

#[derive(Default)]
struct State {
    screen: Screen,
    /// Present while the view is open.
    view: Option<JoinHandle<()>>,
    /// Present while lines must not hold up the watch.
    printer: Option<Printer>,
    status_printed_at: Option<Instant>,
}

impl State {
    fn print(&mut self, line: Line) {
        match &mut self.printer {
            Some(printer) => printer.print(line),
            None => line.print(),
        }
    }
}

#[derive(Clone)]
pub struct Console {
    format: Format,
    status_every: Duration,
    state: Arc<Mutex<State>>,
}

impl Console {
    pub fn new(format: Format, status_every: Duration) -> Self {
        Self { format, status_every, state: Arc::default() }
    }

    pub fn has_view(&self) -> bool {
        self.format == Format::View
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes over the terminal, if there is to be a view.
    pub fn open(&self) -> Result<()> {
        if self.has_view() {
            let display = ratatui::try_init().context("cannot use this terminal; pass --format text")?;
            let console = self.clone();
            let mut state = self.state();
            state.view = Some(std::thread::spawn(move || console.show(display)));
        }
        Ok(())
    }

    /// From now on, a line is dropped if its reader is far behind. A replay can wait, and a live watch cannot.
    pub fn stop_waiting_for_readers(&self) {
        self.state().printer = Some(Printer::start());
    }

    /// Leaves the view of a run that has ended on the screen, until the user closes it.
    pub fn linger(&self, signals: &Signals) {
        while signals.first().is_none() && self.state().view.as_ref().is_some_and(|view| !view.is_finished()) {
            std::thread::sleep(FRAME);
        }
    }

    /// Prints the lines that wait. It gives the terminal back, and prints the messages that the view has shown.
    pub fn close(&self) {
        if let Some(printer) = self.state().printer.take() {
            printer.finish();
        }
        let Some(view) = self.state().view.take() else { return };
        let _ = view.join();
        for message in &self.state().screen.messages {
            terminal::warn(message);
        }
    }

    pub fn spike(&self, notice: &SpikeNotice) {
        match self.format {
            Format::View => self.state().screen.add_spike(notice.clone()),
            Format::Text => self.state().print(Line::Result(terminal::plain(&lines::spike(notice)))),
            Format::Json => self.state().print(Line::Result(lines::spike_json(notice))),
        }
    }

    pub fn status(&self, status: Status) {
        let mut state = self.state();
        let is_due =
            status.has_ended || state.status_printed_at.get_or_insert_with(Instant::now).elapsed() >= self.status_every;
        if is_due {
            state.status_printed_at = Some(Instant::now());
            for (vm, of_vm) in status.report.vms.iter().zip(&status.vms) {
                match self.format {
                    Format::View => {}
                    Format::Text => state.print(Line::Result(terminal::plain(&lines::status(&status, vm, of_vm)))),
                    Format::Json => state.print(Line::Result(lines::status_json(&status, vm, of_vm))),
                }
            }
        }
        state.screen.status = status;
    }

    /// Draws until the view is closed. If the terminal goes away, the watch goes on without it.
    fn show(&self, mut display: DefaultTerminal) {
        while let Some(screen) = self.open_screen()
            && display.draw(|frame| draw(frame, &screen)).is_ok()
        {
            match event::poll(FRAME).and_then(|has_event| has_event.then(event::read).transpose()) {
                Ok(Some(Event::Key(key))) => self.press(key),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        drop(display);
        let _ = ratatui::try_restore();
    }

    fn open_screen(&self) -> Option<Screen> {
        let state = self.state();
        state.view.is_some().then(|| state.screen.clone())
    }

    fn press(&self, key: KeyEvent) {
        let screen = &mut self.state().screen;
        let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            // A terminal in raw mode sends no signal by itself.
            _ if is_interrupt || key.code == KeyCode::Char('q') => {
                screen.is_stopping = true;
                let _ = kill_process(getpid(), Signal::INT);
            }
            KeyCode::Up | KeyCode::Char('k') => screen.select_newer(),
            KeyCode::Down | KeyCode::Char('j') => screen.select_older(),
            KeyCode::Enter => screen.toggle_bill(),
            KeyCode::Esc => screen.back(),
            KeyCode::Tab => screen.next_vm(),
            _ => {}
        }
    }
}

impl Observer for Console {
    fn tell(&self, message: &str) {
        let mut state = self.state();
        if state.view.is_none() {
            return state.print(Line::Message(message.into()));
        }
        if state.screen.messages.len() == KEPT_MESSAGES {
            state.screen.messages.pop_front();
        }
        state.screen.messages.push_back(message.into());
    }

    fn progress(&self, _progress: Progress) {}

    fn progress_ends(&self) {}
}
