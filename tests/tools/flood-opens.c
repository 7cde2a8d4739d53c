/* flood-opens COUNT: writes the output of a sender that opens COUNT pipes and ends none. */
#include <stdio.h>

#include "base/units.h"
#include "link/connection.h"

static void flush_output(struct connection *connection)
{
	uint8_t buffer[BUFSIZ];

	while (connection->output.size > 0)
		fwrite(buffer, 1,
		       byte_queue_read_bytes(&connection->output, buffer, sizeof(buffer)), stdout);
}

int main(int argc, char **argv)
{
	struct node node = { id_generate_random(), "flooder" };
	struct log log = {};
	struct scheduler scheduler;
	struct task task;
	FRAME_FIELDS(fields);
	uint64_t count;

	if (argc != 2 || !units_parse_count(argv[1], &count))
		return 2;
	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, nullptr);
	struct connection *connection = connection_create(
		&(struct connection_config){ .mode = CONNECTION_INITIATOR, .log = &log }, &task);

	frame_encode_hello(&fields, &(struct hello){ .node = node,
						     .role = ROLE_SENDER,
						     .window_bytes = 1,
						     .timeout_ns = MINUTE });
	connection_send_frame(connection, (struct frame_header){ .type = FRAME_HELLO }, &fields,
			      nullptr);
	flush_output(connection);
	for (uint32_t i = 0; i < count; i++) {
		fields.size = 0;
		codec_encode_info(&fields, &(struct pipe_info){ .uuid = id_generate_random(),
								.name = "flood",
								.origin = node,
								.expected_count = 1 });
		connection_send_frame(connection,
				      (struct frame_header){ .type = FRAME_OPEN,
							     .sequence = i,
							     .pipe_number = i + 1 },
				      &fields, nullptr);
		flush_output(connection);
	}
	connection_detach_owner(connection);
	connection_detach_io(connection);
	return 0;
}
