/* hog CPU [MS]: takes that CPU for MS milliseconds, 60 by default, at the highest real-time priority. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
	struct sched_param highest = { .sched_priority = 99 };
	cpu_set_t home, target;

	CPU_ZERO(&target);
	CPU_SET(argc > 1 ? atoi(argv[1]) : 0, &target);
	if (sched_getaffinity(0, sizeof(home), &home) || sched_setscheduler(0, SCHED_FIFO, &highest) ||
	    sched_setaffinity(0, sizeof(target), &target)) {
		perror("hog");
		return 1;
	}
	for (long long end = now_ms() + (argc > 2 ? atoi(argv[2]) : 60); now_ms() < end;)
		;
	/* Exiting is slow under emulation, so do it elsewhere. */
	return sched_setaffinity(0, sizeof(home), &home) != 0;
}
