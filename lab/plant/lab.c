// SPDX-License-Identifier: MIT
/*
 * A badly behaved driver, for host and guest.
 *
 * Writing "KIND CPU COUNT MIN_US MAX_US PAUSE_US" to /proc/plant keeps that CPU busy COUNT times, and returns after
 * the last. Before each time it pauses for about PAUSE_US. Lengths and pauses are random, and the same in every run.
 * Reading /proc/plant gives "KIND,CPU,FIRST_TSC,LAST_TSC,ACCESSES" for each time so far. Writing "forget" empties that.
 */
#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/prandom.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/serial_reg.h>
#include <linux/smp.h>
#include <linux/timer.h>
#include <linux/workqueue.h>
#include <asm/apic.h>
#include <asm/hpet.h>
#include <asm/tsc.h>

/* The second serial port plays a network card: it interrupts as soon as it is allowed to. */
#define NIC_PORT 0x2f8
#define NIC_IRQ 3
#define HPET_ADDRESS 0xfed00000

struct plant;

struct kind {
	const char *name;
	/* Has spin() run once on the plant's CPU, and returns when that is over. */
	void (*disturb)(struct plant *plant);
	/* What spin() repeats, if anything. */
	void (*access)(void);
};

struct plant {
	const struct kind *kind;
	unsigned int cpu, length_us;
	struct completion over;
	struct work_struct work;
	struct timer_list timer;
	struct hrtimer hrtimer;
};

static struct truth {
	const char *kind;
	unsigned int cpu, accesses;
	u64 begin, end;
} truths[4096];
static atomic_t truth_count;
static void __iomem *hpet;

static void spin(struct plant *plant)
{
	struct truth truth = { .kind = plant->kind->name, .cpu = raw_smp_processor_id(), .begin = rdtsc() };
	u64 cycles = (u64)plant->length_us * tsc_khz / 1000;
	unsigned int slot;

	while (rdtsc() - truth.begin < cycles) {
		if (plant->kind->access) {
			plant->kind->access();
			truth.accesses++;
		} else {
			cpu_relax();
		}
	}
	truth.end = rdtsc();
	slot = atomic_fetch_inc(&truth_count);
	if (slot < ARRAY_SIZE(truths))
		truths[slot] = truth;
}

static void lab_long_work(struct work_struct *work)
{
	spin(container_of(work, struct plant, work));
}

static void in_kworker(struct plant *plant)
{
	queue_work_on(plant->cpu, system_highpri_wq, &plant->work);
	flush_work(&plant->work);
}

static void lab_long_timer(struct timer_list *timer)
{
	struct plant *plant = container_of(timer, struct plant, timer);

	spin(plant);
	complete(&plant->over);
}

static void in_softirq_handler(struct plant *plant)
{
	plant->timer.expires = jiffies + 1;
	add_timer_on(&plant->timer, plant->cpu);
	wait_for_completion(&plant->over);
	timer_delete_sync(&plant->timer);
}

static void lab_long_call(void *plant)
{
	spin(plant);
}

static void in_ipi(struct plant *plant)
{
	smp_call_function_single(plant->cpu, lab_long_call, plant, true);
}

static enum hrtimer_restart lab_long_hrtimer(struct hrtimer *hrtimer)
{
	struct plant *plant = container_of(hrtimer, struct plant, hrtimer);

	spin(plant);
	complete(&plant->over);
	return HRTIMER_NORESTART;
}

static void lab_start_hrtimer(void *hrtimer)
{
	hrtimer_start(hrtimer, NSEC_PER_MSEC, HRTIMER_MODE_REL_PINNED_HARD);
}

static void in_hrtimer(struct plant *plant)
{
	smp_call_function_single(plant->cpu, lab_start_hrtimer, &plant->hrtimer, true);
	wait_for_completion(&plant->over);
	hrtimer_cancel(&plant->hrtimer);
}

/* This callback wakes no task and starts no timer, so only its own end shows how long it ran. */
static enum hrtimer_restart lab_silent_hrtimer(struct hrtimer *hrtimer)
{
	spin(container_of(hrtimer, struct plant, hrtimer));
	return HRTIMER_NORESTART;
}

static void in_silent_hrtimer(struct plant *plant)
{
	plant->hrtimer.function = lab_silent_hrtimer;
	smp_call_function_single(plant->cpu, lab_start_hrtimer, &plant->hrtimer, true);
	while (hrtimer_active(&plant->hrtimer))
		usleep_range(2 * USEC_PER_MSEC, 2 * USEC_PER_MSEC);
}

static irqreturn_t lab_long_irq(int irq, void *data)
{
	struct plant *plant = data;

	inb(NIC_PORT + UART_IIR);
	outb(0, NIC_PORT + UART_IER);
	/* An interrupt moves to its new CPU only after it has fired once more on the old one. */
	if (raw_smp_processor_id() == plant->cpu)
		spin(plant);
	complete(&plant->over);
	return IRQ_HANDLED;
}

static void in_device_irq(struct plant *plant)
{
	outb(UART_MCR_OUT2, NIC_PORT + UART_MCR);
	outb(UART_IER_THRI, NIC_PORT + UART_IER);
	wait_for_completion_timeout(&plant->over, HZ);
}

/* The writer itself goes to the CPU, and comes back. */
static void in_writer(struct plant *plant)
{
	int home = raw_smp_processor_id();

	set_cpus_allowed_ptr(current, cpumask_of(plant->cpu));
	spin(plant);
	set_cpus_allowed_ptr(current, cpumask_of(home));
}

static void write_apic(void)
{
	apic->write(APIC_LVTERR, ERROR_APIC_VECTOR);
}

static void read_hpet(void)
{
	readl(hpet + HPET_COUNTER);
}

/* A function call runs with interrupts off, also on the caller's own CPU. */
static const struct kind kinds[] = {
	{ "kworker", in_kworker },
	{ "softirq", in_softirq_handler },
	{ "ipi", in_ipi },
	{ "hrtimer", in_hrtimer },
	{ "irq", in_device_irq },
	{ "task", in_writer },
	{ "apic", in_ipi, write_apic },
	{ "hpet", in_ipi, read_hpet },
	{ "silent-hrtimer", in_silent_hrtimer },
};

static int disturb(const struct kind *kind, unsigned int cpu, unsigned int count, unsigned int min_us,
		   unsigned int max_us, unsigned int pause_us)
{
	struct plant plant = { .kind = kind, .cpu = cpu };
	bool needs_irq = kind->disturb == in_device_irq;
	struct rnd_state random;

	init_completion(&plant.over);
	INIT_WORK_ONSTACK(&plant.work, lab_long_work);
	timer_setup_on_stack(&plant.timer, lab_long_timer, 0);
	hrtimer_init(&plant.hrtimer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	plant.hrtimer.function = lab_long_hrtimer;
	if (needs_irq) {
		if (request_irq(NIC_IRQ, lab_long_irq, IRQF_NO_THREAD, "lab_nic", &plant))
			return -EBUSY;
		irq_set_affinity(NIC_IRQ, cpumask_of(cpu));
	}

	prandom_seed_state(&random, 1000 + (kind - kinds));
	while (count--) {
		unsigned int pause = pause_us / 2 + prandom_u32_state(&random) % (pause_us + 1);

		usleep_range(pause, pause);
		plant.length_us = min_us + prandom_u32_state(&random) % (max_us - min_us + 1);
		kind->disturb(&plant);
	}

	if (needs_irq)
		free_irq(NIC_IRQ, &plant);
	return 0;
}

static ssize_t take_order(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	unsigned int cpu, count, min_us, max_us, pause_us;
	char order[80] = "", name[16];

	if (size >= sizeof(order) || copy_from_user(order, from, size))
		return -EINVAL;
	if (sysfs_streq(order, "forget")) {
		atomic_set(&truth_count, 0);
		return size;
	}
	if (sscanf(order, "%15s %u %u %u %u %u", name, &cpu, &count, &min_us, &max_us, &pause_us) != 6)
		return -EINVAL;
	if (cpu >= nr_cpu_ids || !cpu_online(cpu) || max_us < min_us)
		return -EINVAL;
	for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		if (!strcmp(kind->name, name))
			return disturb(kind, cpu, count, min_us, max_us, pause_us) ?: size;
	}
	return -EINVAL;
}

static int show_truths(struct seq_file *out, void *unused)
{
	unsigned int count = atomic_read(&truth_count);

	if (count > ARRAY_SIZE(truths))
		return -EOVERFLOW;
	for (struct truth *truth = truths; truth < truths + count; truth++)
		seq_printf(out, "%s,%u,%llu,%llu,%u\n", truth->kind, truth->cpu, truth->begin, truth->end,
			   truth->accesses);
	return 0;
}

static int open_truths(struct inode *inode, struct file *file)
{
	return single_open(file, show_truths, NULL);
}

static const struct proc_ops operations = {
	.proc_open = open_truths,
	.proc_read = seq_read,
	.proc_write = take_order,
	.proc_release = single_release,
};

static int __init lab_init(void)
{
	hpet = ioremap(HPET_ADDRESS, HPET_MMAP_SIZE);
	return hpet && proc_create("plant", 0600, NULL, &operations) ? 0 : -ENOMEM;
}
module_init(lab_init);

MODULE_DESCRIPTION("Plants delays for the kvmlat lab");
MODULE_LICENSE("Dual MIT/GPL");
