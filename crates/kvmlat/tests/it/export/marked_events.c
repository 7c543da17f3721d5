/* Loads a session with KernelShark's own library, and prints the event in each row that is asked for. */
#include <libkshark.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	struct kshark_context *context = NULL;
	struct kshark_entry **rows = NULL;

	if (argc < 2 || !kshark_instance(&context))
		return 1;
	struct kshark_config_doc *session = kshark_open_config_file(argv[1], "kshark.config.session");
	ssize_t count = session ? kshark_import_all_dstreams(context, session, &rows) : 0;

	for (int i = 2; i < argc; i++) {
		long row = atol(argv[i]);

		if (row >= count)
			return 1;
		long losses = 0;
		for (long earlier = 0; earlier < row; earlier++)
			losses += rows[earlier]->event_id == KS_EVENT_OVERFLOW;
		printf("{\"stream\": %d, \"ts\": %lld, \"event\": \"%s\", \"losses_before\": %ld}\n", rows[row]->stream_id,
		       (long long)rows[row]->ts, kshark_get_event_name(rows[row]), losses);
	}
	return 0;
}
