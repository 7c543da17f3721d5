//! Reading a domain's XML.

use kvmlat_host::{cpu_words, parse_cpu_list};
use roxmltree::{Document, Node, ParsingOptions};

use crate::audit::error::Error;

/// Several times what a large domain has. It also bounds how deep the parser goes.
const MAX_NODES: u32 = 6_000;
/// The most vCPUs that KVM can be built for.
const MAX_VCPUS: u32 = 4_096;

/// Parses the domain in `text`, which may have been pasted with a prompt or a fence around it.
pub fn parse(text: &str) -> Result<Document<'_>, Error> {
    const END: &str = "</domain>";
    let is_whole_name = |&(at, tag): &(usize, &str)| text[at + tag.len()..].starts_with([' ', '>', '\t', '\r', '\n']);
    let (start, _) = text
        .match_indices("<domain")
        .find(is_whole_name)
        .ok_or_else(|| Error("it holds no <domain> element; give the output of `virsh dumpxml NAME`".into()))?;
    let from_start = &text[start..];
    let element = from_start.rfind(END).map_or(from_start, |end| &from_start[..end + END.len()]);
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(element, options).map_err(|error| {
        Error(format!(
            "its XML is broken: {error}, counting from <domain>; give the whole output of `virsh dumpxml NAME`"
        ))
    })
}

/// One vCPU, as the domain places it.
pub struct Vcpu {
    pub index: u32,
    /// The host's CPUs that it may use. Empty if it may use all.
    pub cpus: Vec<u32>,
    /// Its real-time priority, if it has one.
    pub priority: Option<u32>,
    /// Whether it is one of those that run the real-time work.
    pub is_real_time: bool,
}

impl Vcpu {
    pub fn may_use(&self, cpu: &u32) -> bool {
        self.cpus.is_empty() || self.cpus.contains(cpu)
    }
}

pub struct Domain<'a> {
    pub root: Node<'a, 'a>,
    pub vcpus: Vec<Vcpu>,
    /// The CPUs of the VMM's threads that are no vCPUs, by their name in a sentence. Empty if they may use all.
    pub other_threads: Vec<(String, Vec<u32>)>,
}

impl<'a> Domain<'a> {
    /// The real-time vCPUs are those on `named` CPUs, or else those with a priority, or else all.
    pub fn read(document: &'a Document<'a>, named: &[u32]) -> Result<Self, Error> {
        let mut domain = Self { root: document.root_element(), vcpus: Vec::new(), other_threads: Vec::new() };
        let inherited = domain.find("vcpu").map_or(Ok(Vec::new()), |vcpu| list(vcpu, "cpuset"))?;
        let pins_of = |element: &str, key: &str, number: u32| {
            let mut pins = domain.all(element).filter(|pin| pin.attribute(key) == Some(&number.to_string()));
            pins.next().map_or(Ok(inherited.clone()), |pin| list(pin, "cpuset"))
        };
        let mut vcpus = Vec::new();
        for index in 0..domain.count("vcpu", 1)? {
            let cpus = pins_of("cputune/vcpupin", "vcpu", index)?;
            vcpus.push(Vcpu { index, cpus, priority: None, is_real_time: false });
        }
        for schedule in domain.all("cputune/vcpusched") {
            let is_real_time = matches!(schedule.attribute("scheduler"), Some("fifo" | "rr"));
            let priority = schedule.attribute("priority").and_then(|priority| priority.parse().ok());
            let listed = list(schedule, "vcpus")?;
            for vcpu in vcpus.iter_mut().filter(|vcpu| is_real_time && listed.contains(&vcpu.index)) {
                vcpu.priority = priority;
            }
        }
        let emulator = domain.find("cputune/emulatorpin").map_or(Ok(inherited.clone()), |pin| list(pin, "cpuset"))?;
        let mut other_threads = vec![("the emulator".to_owned(), emulator)];
        let mut ids: Vec<u32> =
            domain.all("iothreadids/iothread").filter_map(|one| one.attribute("id")?.parse().ok()).collect();
        // libvirt gives the lowest free ids to the I/O threads that are not listed.
        let unlisted = (domain.count("iothreads", 0)? as usize).saturating_sub(ids.len());
        let free: Vec<_> = (1..).filter(|id| !ids.contains(id)).take(unlisted).collect();
        ids.extend(free);
        for id in ids {
            other_threads.push((format!("I/O thread {id}"), pins_of("cputune/iothreadpin", "iothread", id)?));
        }

        let any_has_priority = vcpus.iter().any(|vcpu| vcpu.priority.is_some());
        for vcpu in &mut vcpus {
            vcpu.is_real_time = match named {
                [] => vcpu.priority.is_some() || !any_has_priority,
                _ => named.iter().any(|cpu| vcpu.may_use(cpu)),
            };
        }
        if !vcpus.iter().any(|vcpu| vcpu.is_real_time) {
            return Err(Error(format!(
                "no vCPU of it may run on {}; name other CPUs, or drop --cpu",
                cpu_words(named)
            )));
        }
        domain.vcpus = vcpus;
        domain.other_threads = other_threads;
        Ok(domain)
    }

    /// The elements at a path such as `cputune/vcpupin`.
    pub fn all(&self, path: &str) -> impl Iterator<Item = Node<'a, 'a>> + use<'a> {
        let children = |nodes: Vec<Node<'a, 'a>>, name: &str| {
            nodes.iter().flat_map(Node::children).filter(|child| child.tag_name().name() == name).collect()
        };
        path.split('/').fold(vec![self.root], children).into_iter()
    }

    pub fn find(&self, path: &str) -> Option<Node<'a, 'a>> {
        self.all(path).next()
    }

    /// An attribute of the first element at `path`.
    pub fn attribute(&self, path: &str, name: &str) -> Option<&'a str> {
        self.find(path)?.attribute(name)
    }

    pub fn real_time_vcpus(&self) -> impl Iterator<Item = &Vcpu> {
        self.vcpus.iter().filter(|vcpu| vcpu.is_real_time)
    }

    /// The host's CPUs that the real-time vCPUs are held to.
    pub fn real_time_cpus(&self) -> Vec<u32> {
        let mut cpus: Vec<_> = self.real_time_vcpus().flat_map(|vcpu| vcpu.cpus.clone()).collect();
        cpus.sort_unstable();
        cpus.dedup();
        cpus
    }

    /// The values that `<qemu:commandline>` gives to one of QEMU's options.
    pub fn qemu_values(&self, option: &str) -> Vec<&'a str> {
        let words: Vec<_> = self.all("commandline/arg").filter_map(|word| word.attribute("value")).collect();
        let is_option = |word: &str| word.starts_with('-') && word.trim_start_matches('-') == option;
        words.windows(2).filter(|pair| is_option(pair[0])).map(|pair| pair[1]).collect()
    }

    /// Whether all of its memory is on hugetlbfs. A `<page>` with a nodeset holds only for those NUMA cells.
    pub fn has_only_huge_pages(&self) -> bool {
        let pages = self.all("memoryBacking/hugepages/page");
        let nodesets: Vec<_> = pages.map(|page| list(page, "nodeset").unwrap_or_default()).collect();
        let is_huge = |(place, cell): (u32, Node)| {
            let id = cell.attribute("id").and_then(|id| id.parse().ok()).unwrap_or(place);
            nodesets.is_empty() || nodesets.iter().any(|cells| cells.is_empty() || cells.contains(&id))
        };
        self.find("memoryBacking/hugepages").is_some() && (0..).zip(self.all("cpu/numa/cell")).all(is_huge)
    }

    pub fn is_x86(&self) -> bool {
        self.attribute("os/type", "arch").is_none_or(|arch| ["x86_64", "i686"].contains(&arch))
    }

    fn count(&self, name: &str, least: u32) -> Result<u32, Error> {
        let Some(element) = self.find(name) else { return Ok(least) };
        let number = element.text().and_then(|text| text.trim().parse().ok());
        number
            .filter(|number| (least..=MAX_VCPUS).contains(number))
            .ok_or_else(|| Error(format!("its <{name}> holds no usable number; correct that")))
    }
}

/// A list of libvirt's, in which `^3` takes 3 out again. Empty if the attribute is missing.
fn list(element: Node, attribute: &str) -> Result<Vec<u32>, Error> {
    let mut numbers: Vec<u32> = Vec::new();
    for item in element.attribute(attribute).unwrap_or_default().split(',').map(str::trim) {
        let listed = parse_cpu_list(item.trim_start_matches('^'))
            .map_err(|cause| Error(format!("in {attribute} of <{}>, {cause}", element.tag_name().name())))?;
        numbers.retain(|number| listed.binary_search(number).is_err());
        if !item.starts_with('^') {
            numbers.extend(listed);
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}
