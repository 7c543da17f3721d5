// SPDX-License-Identifier: MIT
/* A badly behaved driver: writing a CPU's number to the parameter queue_on runs 60 ms of work there. */
#include <linux/ktime.h>
#include <linux/module.h>
#include <linux/workqueue.h>

static void lab_long_work(struct work_struct *work)
{
	ktime_t end = ktime_add_ms(ktime_get(), 60);

	while (ktime_before(ktime_get(), end))
		cpu_relax();
}
static DECLARE_WORK(long_work, lab_long_work);

static int queue_on(const char *text, const struct kernel_param *param)
{
	unsigned int cpu;

	if (kstrtouint(text, 10, &cpu) || cpu >= nr_cpu_ids || !cpu_online(cpu))
		return -EINVAL;
	queue_work_on(cpu, system_highpri_wq, &long_work);
	flush_work(&long_work);
	return 0;
}
module_param_call(queue_on, queue_on, NULL, NULL, 0200);

MODULE_DESCRIPTION("Plants a long work item for the kvmlat lab");
MODULE_LICENSE("Dual MIT/GPL");
