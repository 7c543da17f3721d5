/* Counts the merged events of trace.dat files through libtracecmd: the least that any tool built on it can cost. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <trace-cmd.h>

static int count(struct tracecmd_input *handle, struct tep_record *record, int cpu, void *events)
{
	++*(unsigned long long *)events;
	return 0;
}

int main(int argc, char **argv)
{
	struct tracecmd_input *handles[argc];
	unsigned long long events = 0;

	for (int i = 1; i < argc; i++) {
		handles[i - 1] = tracecmd_open(argv[i], TRACECMD_FL_LOAD_NO_PLUGINS);
		if (!handles[i - 1]) {
			fprintf(stderr, "libtracecmd cannot open %s\n", argv[i]);
			return 2;
		}
	}
	if (tracecmd_iterate_events_multi(handles, argc - 1, count, &events) < 0)
		return 2;
	printf("%llu\n", events);
	return 0;
}
