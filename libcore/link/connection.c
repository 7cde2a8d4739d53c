#include "link/connection.h"

#include <inttypes.h>

#include "base/memory.h"
#include "link/admission.h"

constexpr size_t MAX_QUOTED_BYTES = 120;
constexpr size_t MIN_PROGRESS_BYTES = 4 << 10;
/* Limits the memory that a peer can claim before its HELLO has been accepted. */
constexpr size_t MAX_HANDSHAKE_FRAME_SIZE = 16 << 10;
/* A shorter burst of small frames gains too little from a BATCH. */
constexpr size_t MAX_UNBATCHED_FRAMES = 8;

static const char TERMINAL_ERROR[] = "the connection passes through a terminal, which echoes and "
				     "alters binary data (give ssh -T, and no -t)";

bool connection_is_two_way(const struct connection *connection)
{
	if (connection->config.mode == CONNECTION_WRITE_ONLY ||
	    connection->state > CONNECTION_WAIT_PREFACE || connection->is_concatenated)
		return connection->peer_preface.is_two_way;
	return connection->config.mode != CONNECTION_READ_ONLY;
}

bool connection_is_write_only(const struct connection *connection)
{
	return connection && connection->config.mode == CONNECTION_WRITE_ONLY;
}

static void trace_frame(struct connection *connection, enum tap_direction direction,
			struct frame_header header, const struct writer *fields,
			const struct slice *body)
{
	if (connection->config.tap)
		tap_record_frame(connection->config.tap, &connection->tap_connection, direction,
				 header, fields, body);
}

static void queue_frame(struct connection *connection, struct frame_header header,
			const struct writer *fields, const struct slice *body)
{
	uint8_t buffer[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	frame_describe_payload(&header, fields, body);
	frame_encode_header(&writer, &header);
	if (connection->output.size == 0)
		connection->last_write_ns = task_get_time(connection->io_task);
	byte_queue_push_copy(&connection->output, writer.data, writer.size);
	byte_queue_push_copy(&connection->output, fields->data, fields->size);
	byte_queue_push_slice(&connection->output, slice_share(body, 0, body->size));
	connection->unmetered_bytes += writer.size + fields->size + body->size;
	task_wake(connection->io_task);
}

void connection_flush_batch(struct connection *connection)
{
	if (connection->output_batch.count == 0)
		return;
	struct frame frame = frame_batch_encode(&connection->output_batch);

	queue_frame(connection, frame.header, &FRAME_NO_FIELDS, &frame.payload);
	slice_release(&frame.payload);
}

static bool uses_batches(const struct connection *connection)
{
	return connection->allows_batches && connection->peer_hello.supports_batches &&
	       connection_is_two_way(connection);
}

/* Queues a plaintext frame, in a BATCH if it continues a burst of small frames. */
static void queue_or_batch_frame(struct connection *connection, struct frame_header header,
				 const struct writer *fields, const struct slice *body)
{
	bool is_small = frame_batch_can_contain(header.type, fields->size + body->size);

	if (!is_small || connection->output.size == 0)
		connection->burst_frame_count = 0;
	connection->burst_frame_count += is_small;
	if (connection->burst_frame_count > MAX_UNBATCHED_FRAMES && uses_batches(connection)) {
		frame_batch_append(&connection->output_batch, header, fields, body);
		if (frame_batch_is_full(&connection->output_batch))
			connection_flush_batch(connection);
	} else {
		connection_flush_batch(connection);
		queue_frame(connection, header, fields, body);
	}
}

void connection_send_frame(struct connection *connection, struct frame_header header,
			   const struct writer *fields, const struct slice *body)
{
	if (!connection->io_task)
		return;
	fields = fields ? fields : &FRAME_NO_FIELDS;
	body = body ? body : &FRAME_NO_BODY;
	header.tag = connection->config.tag;
	trace_frame(connection, TAP_OUT, header, fields, body);
	if (frame_cipher_is_active(&connection->cipher)) {
		struct frame record =
			frame_cipher_encrypt(&connection->cipher, &header, fields, body);

		queue_frame(connection, record.header, &FRAME_NO_FIELDS, &record.payload);
		slice_release(&record.payload);
	} else {
		queue_or_batch_frame(connection, header, fields, body);
	}
}

static bool is_keyed(const struct connection_config *config)
{
	return config->key || config->has_authorized_keys;
}

static void send_preface(struct connection *connection)
{
	const struct connection_config *config = &connection->config;
	struct frame_header header = { .type = FRAME_PREFACE, .tag = config->tag };
	struct preface preface = { .is_two_way = config->mode != CONNECTION_WRITE_ONLY,
				   .is_keyed = is_keyed(config),
				   .has_authorized_keys = config->has_authorized_keys,
				   .is_initiator = config->mode == CONNECTION_INITIATOR,
				   .shares_stderr = config->shares_stderr,
				   .is_subflow = config->is_subflow,
				   .resume_link_id = config->resume_link_id,
				   .salt = config->salt };
	bool is_encrypted = preface_starts_encrypted_stream(&preface);
	FRAME_FIELDS(writer);

	preface.version = is_encrypted ? FRAME_VERSION_ENCRYPTED : FRAME_VERSION;
	frame_encode_preface(&writer, &preface);
	connection_send_frame(connection, header, &writer, nullptr);
	frame_describe_payload(&header, &writer, &FRAME_NO_BODY);
	if (is_encrypted)
		frame_cipher_init(
			&connection->cipher, config->key,
			&(struct frame){ header, { .data = writer.data, .size = writer.size } });
}

struct connection *connection_create(const struct connection_config *config, struct task *io_task)
{
	struct connection *connection = NEW(struct connection);

	connection->config = *config;
	connection->io_task = io_task;
	connection->last_read_ns = task_get_time(io_task);
	byte_queue_init(&connection->output);
	if (config->mode != CONNECTION_READ_ONLY)
		send_preface(connection);
	return connection;
}

/*
 * If bytes of a frame or of a TLS record are dropped, heartbeats would take hours to make up the
 * missing length. So slow input that completes no frame does not restart the read timeout.
 */
static bool is_input_stalled(const struct connection *connection)
{
	size_t buffered_bytes = connection->scanner.buffered_bytes;

	return buffered_bytes < MAX(connection->scanner.frame_size, FRAME_HEADER_SIZE) &&
	       buffered_bytes >= connection->last_buffered_bytes &&
	       buffered_bytes < connection->last_buffered_bytes + MIN_PROGRESS_BYTES;
}

void connection_commit_input(struct connection *connection, size_t size)
{
	scanner_commit_bytes(&connection->scanner, size);
	if (!is_input_stalled(connection)) {
		connection->last_read_ns = task_get_time(connection->io_task);
		connection->last_buffered_bytes = connection->scanner.buffered_bytes;
	}
	task_wake(connection->owner);
}

void connection_consume_output(struct connection *connection, size_t size)
{
	byte_queue_drop_bytes(&connection->output, size);
	connection->written_bytes += size;
	connection->last_write_ns = task_get_time(connection->io_task);
	task_wake(connection->owner);
}

void connection_set_eof(struct connection *connection, const char *reason)
{
	if (connection->eof_reason)
		return;
	connection->eof_reason = text_copy(reason);
	scanner_set_eof(&connection->scanner);
	task_wake(connection->owner);
}

void connection_continue_handshake(struct connection *connection)
{
	connection->state = CONNECTION_WAIT_HELLO;
	task_wake(connection->owner);
}

void connection_authenticate(struct connection *connection, struct principal *principal)
{
	connection->principal = principal_retain(principal);
}

struct slice connection_export_input(struct connection *connection)
{
	FRAME_FIELDS(fields);
	struct frame_header header = { .type = FRAME_PREFACE, .tag = connection->scanner.tag };
	struct slice remaining = scanner_pop_remaining(&connection->scanner);

	frame_encode_preface(&fields, &connection->peer_preface);
	frame_describe_payload(&header, &fields, &FRAME_NO_BODY);

	struct slice exported = slice_allocate(FRAME_HEADER_SIZE + fields.size + remaining.size);
	struct writer writer = writer_create(exported.data, exported.size);

	frame_encode_header(&writer, &header);
	writer_write_bytes(&writer, fields.data, fields.size);
	writer_write_bytes(&writer, remaining.data, remaining.size);
	slice_release(&remaining);
	return exported;
}

static void free_if_detached(struct connection *connection)
{
	if (connection->io_task || !connection->is_owner_detached)
		return;
	if (connection->tap_connection.number > 0)
		connection->config.tap->handle_close(connection->config.tap,
						     &connection->tap_connection);
	frame_cipher_clear(&connection->cipher);
	frame_batch_clear(&connection->input_batch);
	frame_batch_clear(&connection->output_batch);
	scanner_clear(&connection->scanner);
	byte_queue_clear(&connection->output);
	explicit_bzero(&connection->peer_hello.proof, sizeof(connection->peer_hello.proof));
	principal_release(connection->principal);
	free(connection->error_message);
	free(connection->eof_reason);
	free(connection->first_unframed_text);
	free(connection);
}

void connection_detach_io(struct connection *connection)
{
	connection_set_eof(connection, "the connection was closed");
	connection->io_task = nullptr;
	free_if_detached(connection);
}

void connection_set_error(struct connection *connection, enum connection_error error,
			  const char *format, ...)
{
	if (connection->error != CONNECTION_OK)
		return;
	bool is_terminal = connection->has_terminal_echo &&
			   connection->state != CONNECTION_ESTABLISHED && error == CONNECTION_LOST;

	connection->error = error;
	connection->error_message =
		is_terminal ? text_copy(TERMINAL_ERROR) : TEXT_FORMAT_VARARGS(format);
	task_wake(connection->owner);
	task_wake(connection->io_task);
}

void connection_attach_owner(struct connection *connection, struct task *owner)
{
	connection->owner = owner;
	task_wake(owner);
}

static bool contains_text(const struct slice *slice, const char *text)
{
	return memmem(slice->data, slice->size, text, strlen(text)) != nullptr;
}

/*
 * A terminal echoes control bytes in caret notation, and the PREFACE has runs of NULs. An INTR,
 * QUIT or SUSP character among its random bytes may make the terminal discard that echo. A harmless
 * banner could mention those characters too, so they only explain a later failure.
 */
static void detect_terminal_echo(struct connection *connection, const struct slice *text)
{
	if (contains_text(text, "^@^@^@"))
		connection_set_error(connection, CONNECTION_LOST, TERMINAL_ERROR);
	connection->has_terminal_echo |= contains_text(text, "^C") || contains_text(text, "^\\") ||
					 contains_text(text, "^Z");
}

static void skip_unframed_bytes(struct connection *connection, const struct slice *unframed)
{
	char *text = text_copy_prefix((const char *)unframed->data,
				      MIN(unframed->size, MAX_QUOTED_BYTES));

	log_event(connection->config.log, "skipped %zu bytes that are not frames: \"%s\"",
		  unframed->size, text);
	if (connection->first_unframed_text)
		free(text);
	else
		connection->first_unframed_text = text;
	connection->skipped_bytes += unframed->size;
	if (connection->state != CONNECTION_ESTABLISHED &&
	    connection->config.mode == CONNECTION_INITIATOR)
		detect_terminal_echo(connection, unframed);
	if (connection->state == CONNECTION_WAIT_PREFACE &&
	    connection->skipped_bytes > MAX_PREAMBLE_BYTES)
		connection_set_error(connection, CONNECTION_REJECTED,
				     "not a vpipe stream: no PREFACE frame in the first 1M");
}

/* Rejects the connection unless the peer's PREFACE matches the local use of a key. */
static void check_key_use(struct connection *connection)
{
	const struct preface *preface = &connection->peer_preface;
	const struct connection_config *config = &connection->config;
	bool has_key = is_keyed(config);
	const char *reason = nullptr;

	if (config->has_authorized_keys && !preface->is_two_way)
		reason = "--authorized-keys refuses a one-way stream, which does not identify its "
			 "key (give the sender -c or --via)";
	else if (config->has_authorized_keys && preface->has_authorized_keys)
		reason = "both peers have --authorized-keys; one must give its own key with --key";
	else if (!has_key && preface->is_keyed && preface->is_two_way)
		reason = "peer requires a key, and none is set locally (--key FILE)";
	else if (!has_key && preface->is_keyed)
		reason = "the stream is encrypted and needs its key (--key FILE)";
	/* Only a TLS handshake proves that the peer has the key now. */
	else if (has_key && !preface->is_two_way && config->mode != CONNECTION_READ_ONLY)
		reason = "with a key, -c, -l, --via and --stdio refuse a one-way stream, which "
			 "could be a replay (give the sender one of those options too)";
	else if (has_key && !preface->is_keyed && preface->is_two_way)
		reason = "a key is set locally, and the peer has none (give it --key FILE)";
	else if (has_key && !preface->is_keyed)
		reason = "the stream is not encrypted, but a key is set by --key or "
			 "VPIPE_KEY_FILE (--no-key reads the stream without authentication)";
	if (reason)
		connection_set_error(connection, CONNECTION_REJECTED, "%s", reason);
}

static void handle_preface(struct connection *connection, const struct frame *frame)
{
	struct preface *preface = &connection->peer_preface;
	struct reader reader = frame_create_reader(frame);
	enum decode_result result = frame_decode_preface(&reader, preface);
	bool is_read_only = connection->config.mode == CONNECTION_READ_ONLY;
	bool is_encrypted = preface_starts_encrypted_stream(preface);

	if (is_read_only && preface->is_two_way && !connection->is_concatenated)
		send_preface(connection);
	if (preface->version != FRAME_VERSION && preface->version != FRAME_VERSION_ENCRYPTED)
		connection_set_error(
			connection, CONNECTION_REJECTED,
			"peer uses format %u, and this program format %u (upgrade the older)",
			preface->version, FRAME_VERSION_ENCRYPTED);
	else if (result != DECODE_OK || (connection->is_concatenated && preface->is_two_way))
		connection_set_error(connection, CONNECTION_REJECTED, "invalid PREFACE frame");
	else if (!is_read_only && frame->header.tag == connection->config.tag)
		connection_set_error(connection, CONNECTION_REJECTED,
				     "peer echoes its input, so it is not a vpipe program");
	else
		check_key_use(connection);
	if (connection->error != CONNECTION_OK)
		return;
	if (is_encrypted)
		frame_cipher_init(&connection->cipher, connection->config.key, frame);
	connection->state = is_encrypted || connection->is_concatenated ? CONNECTION_WAIT_HELLO
									: CONNECTION_WAIT_IO;
	task_wake(connection->io_task);
}

static void handle_refuse(struct connection *connection, const struct frame *frame)
{
	struct reader reader = frame_create_reader(frame);
	bool has_reason = frame_decode_reason(&reader, &connection->peer_strings) == DECODE_OK;

	connection_set_error(connection,
			     frame->header.flags & FRAME_UNKNOWN_LINK ? CONNECTION_UNKNOWN_LINK
								      : CONNECTION_REJECTED,
			     "peer refused: %s", has_reason ? connection->peer_strings.reason : "");
}

static void send_refuse(struct connection *connection, uint8_t flags, const char *reason)
{
	FRAME_FIELDS(writer);

	frame_encode_reason(&writer, reason);
	if (connection_is_two_way(connection))
		connection_send_frame(connection,
				      (struct frame_header){ .type = FRAME_REFUSE, .flags = flags },
				      &writer, nullptr);
}

static void handle_hello(struct connection *connection, const struct frame *frame)
{
	struct reader reader = frame_create_reader(frame);
	struct hello *hello = &connection->peer_hello;

	if (frame_decode_hello(&reader, hello, &connection->peer_strings) != DECODE_OK) {
		connection_set_error(connection, CONNECTION_REJECTED, "invalid HELLO frame");
		return;
	}
	struct error *error = admission_check_hello(connection->principal, hello);

	if (error) {
		send_refuse(connection, 0, error->message);
		connection_set_error(connection, CONNECTION_REJECTED, "%s", error->message);
		free(error);
		return;
	}
	if (connection->principal)
		admission_bind_node(connection->principal, hello);
	connection->state = CONNECTION_ESTABLISHED;
}

static void handle_handshake_frame(struct connection *connection, const struct frame *frame)
{
	enum frame_type type = frame->header.type;
	bool has_preface = connection->state == CONNECTION_WAIT_HELLO;

	if (!has_preface && type == FRAME_PREFACE)
		handle_preface(connection, frame);
	else if (has_preface && type == FRAME_REFUSE)
		handle_refuse(connection, frame);
	else if (!has_preface || type != FRAME_HELLO)
		connection_set_error(connection, CONNECTION_LOST,
				     "the start of the stream is missing or damaged");
	else
		handle_hello(connection, frame);
}

static bool has_frame_started(const struct connection *connection)
{
	return connection->state > CONNECTION_WAIT_PREFACE || connection->scanner.has_tag ||
	       (connection->first_unframed_text &&
		strchr(connection->first_unframed_text, frame_magic[0]));
}

static void handle_handshake_eof(struct connection *connection)
{
	const char *cause = connection->eof_reason;
	bool is_two_way = connection_is_two_way(connection);
	enum connection_error error = is_two_way ? CONNECTION_LOST : CONNECTION_REJECTED;

	if (has_frame_started(connection))
		connection_set_error(connection, CONNECTION_LOST,
				     "%s inside a truncated or damaged handshake", cause);
	else if (connection->first_unframed_text)
		connection_set_error(
			connection, error,
			"not a vpipe stream (vpipe-mux output): it began \"%s\", and %s",
			connection->first_unframed_text, cause);
	else
		connection_set_error(connection, error, "%s before the handshake%s", cause,
				     is_two_way ? "" : ": the stream is empty");
}

/* Replaces the record in `frame` by the frame that it contains, or sets the error. */
static bool decrypt_record(struct connection *connection, enum scan_result result,
			   struct frame *frame)
{
	uint64_t expected = connection->cipher.next_record;
	bool is_partial_header = result == SCAN_UNFRAMED &&
				 connection->scanner.buffered_bytes == 0 &&
				 frame->payload.size < FRAME_HEADER_SIZE;

	if (connection->eof_reason && (result == SCAN_TRUNCATED || is_partial_header))
		connection_set_error(connection, CONNECTION_LOST,
				     "%s inside encrypted record %" PRIu64, connection->eof_reason,
				     expected);
	else if (result != SCAN_FRAME || frame->header.type != FRAME_ENCRYPTED)
		connection_set_error(
			connection, CONNECTION_REJECTED,
			"the encrypted stream is damaged or was altered at record %" PRIu64,
			expected);
	else if (frame->header.offset != expected)
		connection_set_error(
			connection, CONNECTION_REJECTED,
			"the encrypted stream is out of order: expected record %" PRIu64
			", received record %" PRIu64,
			expected, frame->header.offset);
	else if (!frame_cipher_decrypt(&connection->cipher, frame))
		connection_set_error(connection, CONNECTION_REJECTED,
				     "encrypted record %" PRIu64
				     " failed authentication: %sthe stream was altered",
				     expected, expected == 0 ? "wrong key (--key), or " : "");
	else
		return true;
	return false;
}

/* As scanner_next_frame(), but returns the frames in a BATCH instead of the BATCH. */
static enum scan_result scan_unbatched_frame(struct connection *connection, struct frame *frame)
{
	struct frame_batch *batch = &connection->input_batch;

	if (frame_batch_pop_frame(batch, frame))
		return SCAN_FRAME;
	enum scan_result result = scanner_next_frame(&connection->scanner, frame);

	/* Bytes that have left the scanner must not be subtracted from the next read's progress. */
	connection->last_buffered_bytes =
		MIN(connection->last_buffered_bytes, connection->scanner.buffered_bytes);
	if (result != SCAN_FRAME || frame->header.type != FRAME_BATCH || !uses_batches(connection))
		return result;
	if (frame_batch_decode(batch, frame) != DECODE_OK)
		connection_set_error(connection, CONNECTION_REJECTED,
				     "peer sent an invalid BATCH frame");
	slice_release(&frame->payload);
	return frame_batch_pop_frame(batch, frame) ? SCAN_FRAME : SCAN_INCOMPLETE;
}

static enum scan_result scan_frame(struct connection *connection, struct frame *frame)
{
	enum scan_result result = scan_unbatched_frame(connection, frame);

	/* Unlike a plaintext stream, an encrypted one is never resynchronized after corruption. */
	if (result != SCAN_INCOMPLETE && frame_cipher_is_active(&connection->cipher) &&
	    !decrypt_record(connection, result, frame)) {
		slice_release(&frame->payload);
		return SCAN_INCOMPLETE;
	}
	if (result == SCAN_FRAME)
		trace_frame(connection, TAP_IN, frame->header, &FRAME_NO_FIELDS, &frame->payload);
	return result;
}

enum connection_state connection_read_handshake(struct connection *connection)
{
	while (connection->error == CONNECTION_OK &&
	       (connection->state == CONNECTION_WAIT_PREFACE ||
		connection->state == CONNECTION_WAIT_HELLO)) {
		struct frame frame;
		enum scan_result result = scan_frame(connection, &frame);

		if (result == SCAN_FRAME)
			handle_handshake_frame(connection, &frame);
		else if (result == SCAN_UNFRAMED)
			skip_unframed_bytes(connection, &frame.payload);
		else if (result == SCAN_CORRUPT ||
			 connection->scanner.frame_size > MAX_HANDSHAKE_FRAME_SIZE)
			connection_set_error(connection, CONNECTION_LOST,
					     "the start of the stream is damaged");
		else if (connection->eof_reason)
			handle_handshake_eof(connection);
		else
			break;
		slice_release(&frame.payload);
	}
	if (connection->state == CONNECTION_WAIT_IO && !connection->io_task)
		handle_handshake_eof(connection);
	return connection->state;
}

bool connection_can_send_hello_first(const struct connection *connection)
{
	bool is_ready = connection->state >= CONNECTION_WAIT_HELLO;

	if (connection->config.mode == CONNECTION_WRITE_ONLY)
		return true;
	if (connection->config.mode == CONNECTION_INITIATOR)
		return is_ready || !connection->config.key;
	return is_ready && connection->peer_preface.is_two_way &&
	       !connection->peer_preface.is_initiator;
}

void connection_refuse_peer(struct connection *connection, uint8_t flags, const char *reason)
{
	send_refuse(connection, flags, reason);
	connection_detach_owner(connection);
}

enum scan_result connection_next_frame(struct connection *connection, struct frame *frame)
{
	enum scan_result result = scan_frame(connection, frame);

	if (result == SCAN_INCOMPLETE && connection->eof_reason)
		connection_set_error(connection, CONNECTION_LOST, "%s", connection->eof_reason);
	if (result == SCAN_UNFRAMED)
		skip_unframed_bytes(connection, &frame->payload);
	if (result == SCAN_FRAME && frame->header.type == FRAME_REFUSE)
		handle_refuse(connection, frame);
	return result;
}

void connection_expect_next_link(struct connection *connection)
{
	connection->state = CONNECTION_WAIT_PREFACE;
	connection->is_concatenated = true;
	frame_cipher_clear(&connection->cipher);
	connection->scanner.has_tag = false;
	connection->skipped_bytes = 0;
	free(connection->first_unframed_text);
	connection->first_unframed_text = nullptr;
}

bool connection_is_clean_eof(const struct connection *connection)
{
	return connection->is_concatenated && connection->eof_reason &&
	       !has_frame_started(connection);
}

void connection_set_paused(struct connection *connection, bool is_paused)
{
	if (is_paused == connection->is_paused)
		return;
	connection->is_paused = is_paused;
	/* The read timeout does not run while reading is paused. */
	connection->last_read_ns = task_get_time(connection->owner);
	task_wake(connection->io_task);
}

void connection_detach_owner(struct connection *connection)
{
	connection->owner = nullptr;
	connection->is_owner_detached = true;
	task_wake(connection->io_task);
	free_if_detached(connection);
}

void connection_drop(struct connection *connection)
{
	connection_set_error(connection, CONNECTION_LOST, "dropped");
	connection_detach_owner(connection);
}
