#include "dump/control_printer.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "fanout/control.h"

static void print_addresses(struct printer *printer, const struct agent_addresses *addresses)
{
	char *list = text_copy("");

	for (size_t i = 0; i < addresses->count; i++) {
		char *address = tcp_address_format(&addresses->items[i]);

		text_append(&list, "%s%s", i > 0 ? "," : "", address);
		free(address);
	}
	printer_add_text(printer, "addresses", list);
	free(list);
}

static void print_input_end(struct printer *printer, const struct control_message *message)
{
	char *checksum = text_format("%016" PRIx64, message->input_checksum);

	printer_add_number(printer, "size", message->input_size);
	printer_add_text(printer, "checksum", checksum);
	free(checksum);
}

static void print_progress(struct printer *printer, const struct agent_progress *progress)
{
	printer_add_number(printer, "oldest", progress->start_offset);
	printer_add_number(printer, "received", progress->received_bytes);
	printer_add_number(printer, "written", progress->consumed_bytes);
	printer_add_duration(printer, "blocked", progress->blocked_ns);
	printer_add_duration(printer, "idle", progress->idle_ns);
}

static void print_message(struct printer *printer, const struct control_message *message)
{
	static const char *const type_names[] = {
		[CONTROL_FEED] = "feed",           [CONTROL_STOP_FEED] = "stop_feed",
		[CONTROL_INPUT_END] = "input_end", [CONTROL_READY] = "ready",
		[CONTROL_PROGRESS] = "progress",   [CONTROL_FEED_FAILED] = "feed_failed",
		[CONTROL_RESULT] = "result",
	};

	printer_begin_item(printer, "control", type_names[message->type]);
	switch (message->type) {
	case CONTROL_FEED:
		printer_add_number(printer, "generation", message->feed.generation);
		printer_add_number(printer, "offset", message->feed.offset);
		[[fallthrough]];
	case CONTROL_READY:
		print_addresses(printer, &message->addresses);
		break;
	case CONTROL_STOP_FEED:
		break;
	case CONTROL_INPUT_END:
		print_input_end(printer, message);
		break;
	case CONTROL_PROGRESS:
		print_progress(printer, &message->progress);
		break;
	case CONTROL_FEED_FAILED:
		printer_add_number(printer, "generation", message->feed.generation);
		printer_add_text(printer, "cause",
				 message->feed_failure == FEED_FAILURE_LINK ? "link" : "evicted");
		break;
	case CONTROL_RESULT:
		printer_add_exit_status(printer, message->exit_status);
		break;
	}
	printer_add_text(printer, "reason", message->reason);
}

void control_printer_print_messages(struct printer *printer, const struct parsed_frame *parsed,
				    const char *pipe_name)
{
	if (!parsed_frame_has_type(parsed, FRAME_DATA) ||
	    parsed->data.chunk.type != CHUNK_COMPLETE || !pipe_name ||
	    (strcmp(pipe_name, ORDER_PIPE_NAME) != 0 && strcmp(pipe_name, REPORT_PIPE_NAME) != 0))
		return;
	const struct slice *data = &parsed->data.chunk.slice;
	struct reader reader = reader_create(data->data, data->size);
	struct control_message message;

	while (control_decode_message(&reader, &message) == DECODE_OK)
		print_message(printer, &message);
}
