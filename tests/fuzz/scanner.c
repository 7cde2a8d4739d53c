/*
 * The frame scanner accounts for every byte, and finds the same frames for any read size. The same
 * bytes then open a connection, whose state must survive a handover to another process.
 */
#include "link/scanner.h"
#include "base/memory.h"
#include "link/connection.h"
#include "support/fuzz.h"

static size_t count_frames(const uint8_t *data, size_t size, size_t read_size)
{
	struct scanner scanner = {};
	size_t input_offset = 0, scanned_bytes = 0, frame_count = 0;
	enum scan_result result;
	struct frame frame;

	do {
		size_t chunk_size = MIN(read_size, size - input_offset);

		scanner_append_bytes(&scanner, data + input_offset, chunk_size);
		input_offset += chunk_size;
		if (input_offset == size)
			scanner_set_eof(&scanner);
		while ((result = scanner_next_frame(&scanner, &frame)) != SCAN_INCOMPLETE) {
			scanned_bytes += frame.payload.size +
					 (result == SCAN_UNFRAMED ? 0 : FRAME_HEADER_SIZE);
			frame_count += result == SCAN_FRAME;
			slice_release(&frame.payload);
		}
	} while (input_offset < size);
	assert(scanned_bytes == size);
	scanner_clear(&scanner);
	return frame_count;
}

static struct connection *open_connection(struct task *task, struct log *log, const uint8_t *data,
					  size_t size)
{
	struct connection *connection = connection_create(
		&(struct connection_config){ .mode = CONNECTION_READ_ONLY, .log = log }, task);

	scanner_append_bytes(&connection->scanner, data, size);
	connection_read_handshake(connection);
	return connection;
}

static void close_connection(struct connection *connection)
{
	connection_detach_io(connection);
	connection_read_handshake(connection);
	connection_detach_owner(connection);
}

static void check_handover(const uint8_t *data, size_t size)
{
	struct log log = {};
	struct scheduler scheduler;
	struct task task;

	scheduler_init(&scheduler, 0);
	task_init(&task, &scheduler, nullptr);

	struct connection *first = open_connection(&task, &log, data, size);

	if (first->state == CONNECTION_WAIT_IO) {
		size_t unread_bytes = first->scanner.buffered_bytes;
		struct slice handover_bytes = connection_export_input(first);
		struct connection *second =
			open_connection(&task, &log, handover_bytes.data, handover_bytes.size);

		assert(second->state == CONNECTION_WAIT_IO &&
		       second->scanner.buffered_bytes == unread_bytes &&
		       second->peer_preface.shares_stderr == first->peer_preface.shares_stderr &&
		       id_is_equal(&second->peer_preface.resume_link_id,
				   &first->peer_preface.resume_link_id));
		connection_continue_handshake(second);
		connection_read_handshake(second);
		close_connection(second);
		slice_release(&handover_bytes);
	}
	close_connection(first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t single_read_count = count_frames(data, size, SIZE_MAX);
	size_t split_read_count = count_frames(data, size, 1 + size % 41);

	assert(single_read_count == split_read_count);
	check_handover(data, size);
	return 0;
}
