/*
 * Fuzzes the datagram decoders, and the sender and receiver behind them, during a transfer on a
 * simulated LAN. The input is a sequence of steps. Most inject a datagram into one side under the
 * tag of the other: either an arbitrary body, or a mutation of a recorded one.
 */
#include <string.h>

#include "base/memory.h"
#include "group/block.h"
#include "group/datagram_crypto.h"
#include "support/fuzz.h"
#include "support/group_fixture.h"

enum datagram_step : uint8_t {
	STEP_RAW,
	STEP_PIECE,
	STEP_NOTICE,
	STEP_FEEDBACK,
	STEP_BLOCK,
	STEP_WAIT,
	STEP_REPLAY,
	STEP_TOGGLE_SEND_BLOCK,
	STEP_COUNT
};

/* The first two bytes of the input. */
enum scenario_flag : uint16_t {
	SCENARIO_MESSAGES = 1,
	SCENARIO_BEST_EFFORT = 2,
	SCENARIO_ACKNOWLEDGED = 4,
	SCENARIO_FAST_SOURCE = 8,
	SCENARIO_IN_PROGRESS = 16,
	SCENARIO_SUBSCRIPTION_QUERY = 32,
	SCENARIO_KEY = 64,
	SCENARIO_LOSS = 128, /* also adds a second receiver, so that repairs use parity */
	SCENARIO_MESSAGE_WINDOW = 256,
	SCENARIO_DEFLATE = 512,
	SCENARIO_REWINDABLE = 1024, /* of an acknowledged pipe of bytes */
	SCENARIO_LATE = 2048,       /* with that: the receiver is late, and has kept a prefix */
	SCENARIO_RESUMABLE = 4096,  /* the sender has --resume */
};

enum member_index { SENDER, RECEIVER };
constexpr unsigned HISTORY_SIZE = 16;

static const struct key key = { { 1 } };

/* Accepts any pipe, and checks only the invariants that a consumer may rely on. */
struct discard_sink {
	struct task task;
	struct port port;
	struct pipe *pipe;
	bool is_in_message;
};

struct recorded_datagram {
	struct datagram_header header;
	struct slice body;
};

struct datagram_fixture {
	struct lan lan;
	struct sim_source source;
	struct discard_sink sink;
	struct group_sink second_sink;
	struct subscription_observer observer;
	struct keyring *keyring;
	struct datagram_header latest_headers[2]; /* by enum member_index */
	struct recorded_datagram history[HISTORY_SIZE];
	size_t recorded_count;
	uint64_t injected_count;
	bool is_late;
};

static void run_sink_task(struct task *task)
{
	struct discard_sink *sink = CONTAINER_OF(task, struct discard_sink, task);
	struct chunk chunk;

	for (;;) {
		if (pipe_pop_hole(sink->pipe, UINT64_MAX, &chunk)) {
			assert(sink->pipe->info->kind == PIPE_BYTES && chunk.hole_size > 0);
			continue;
		}
		if (!pipe_pop_chunk(sink->pipe, (struct extent){ 1000, 10 }, &chunk))
			break;
		assert(chunk.type == CHUNK_GAP ||
		       chunk_starts_message(&chunk) != sink->is_in_message);
		assert(sink->pipe->info->kind == PIPE_BYTES
			       ? chunk.slice.size > 0
			       : chunk_is_valid(
					 chunk.type,
					 (struct extent){ chunk.slice.size, chunk.message_count }));
		sink->is_in_message = !chunk_ends_message(&chunk);
		slice_release(&chunk.slice);
	}
	assert(sink->pipe->state != PIPE_ENDED || !sink->is_in_message);
}

static bool is_subscribed(struct port *port, const struct pipe_info *)
{
	return !CONTAINER_OF(port, struct discard_sink, port)->pipe;
}

static void report_kept_prefix(const struct datagram_fixture *fixture, struct pipe *pipe)
{
	const struct slice *data = &fixture->source.payload.data;
	struct response response = { .kind = RESPONSE_KEPT,
				     .subscriber.id.bytes = { 1 },
				     .kept.kept_size = KEPT_SIZE_UNKNOWN };

	pipe_send_response(pipe, &response);
	response.kept.prefix =
		test_payload_extend_prefix(&(struct prefix){}, data->data, data->size);
	response.kept.kept_size = response.kept.prefix.size;
	pipe_send_response(pipe, &response);
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct discard_sink *sink = CONTAINER_OF(port, struct discard_sink, port);

	sink->pipe = pipe;
	pipe_attach_consumer(pipe, &sink->task);
	if (pipe_accepts_kept_report(pipe))
		report_kept_prefix(CONTAINER_OF(sink, struct datagram_fixture, sink), pipe);
	else
		pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_JOIN,
							     .subscriber.id.bytes = { 1 } });
	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_ALL_QUERIED });
}

static void check_subscription_report(struct subscription_observer *,
				      const struct holding_record *report)
{
	assert(!id_is_nil(&report->subscriber));
}

/* Also asserts that the engines send only valid datagrams, whatever their input. */
static void record_datagram(struct sim_udp *udp, const uint8_t *data, size_t size)
{
	struct datagram_fixture *fixture = CONTAINER_OF(udp, struct datagram_fixture, lan.udp);
	struct recorded_datagram *recorded =
		&fixture->history[fixture->recorded_count++ % HISTORY_SIZE];
	struct reader body;

	assert(datagram_decode_envelope(data, size, &recorded->header, &body) == DECODE_OK);
	assert(!recorded->header.is_encrypted ||
	       keyring_decrypt_datagram(fixture->keyring, &recorded->header, data, size, &body));
	slice_release(&recorded->body);
	recorded->body = slice_copy(body.cursor, body.remaining_bytes);
	if (recorded->header.type == DATAGRAM_FEEDBACK)
		fixture->latest_headers[RECEIVER] = recorded->header;
	else if (fixture->recorded_count == 1 || recorded->header.type == DATAGRAM_PIECE)
		fixture->latest_headers[SENDER] = recorded->header;
}

static void send_with_header(struct datagram_fixture *fixture, const struct datagram_header *header,
			     const uint8_t *body, size_t size)
{
	uint8_t datagram[MAX_DATAGRAM_SIZE];
	struct writer writer = writer_create(datagram, sizeof(datagram));
	bool is_feedback = header->type == DATAGRAM_FEEDBACK;
	union udp_address source_address = { .v4.sin_addr.s_addr =
						     is_feedback ? RECEIVER : SENDER };
	struct encryptor encryptor;

	encryptor_init(&encryptor, fixture->lan.group_config.key, header->tag, header->salt);
	/* Above the real counters, but close enough to keep those in the replay window. */
	encryptor.next_header.nonce_counter = REPLAY_WINDOW_SIZE / 2 + fixture->injected_count++;
	encryptor_begin_datagram(&encryptor, &writer, header->type);
	writer_write_bytes(&writer, body, size);
	encryptor_end_datagram(&encryptor, &writer);
	encryptor_clear(&encryptor);
	group_receive_datagram(fixture->lan.members[is_feedback ? SENDER : RECEIVER]->group,
			       &source_address, writer.data, writer.size);
}

static void inject_datagram(struct datagram_fixture *fixture, enum datagram_type type,
			    const struct slice *input)
{
	struct datagram_header header =
		fixture->latest_headers[type == DATAGRAM_FEEDBACK ? RECEIVER : SENDER];
	uint8_t body[DEFAULT_DATAGRAM_SIZE];
	struct writer writer = writer_create(body, sizeof(body));

	header.type = type;
	if (type == DATAGRAM_FEEDBACK)
		writer_write_uint(&writer, fixture->latest_headers[SENDER].tag, DATAGRAM_TAG_WIDTH);
	writer_write_bytes(&writer, input->data, input->size);
	send_with_header(fixture, &header, writer.data, writer.size);
}

/* `input` selects a recorded datagram and a tag, and then has pairs of an offset and an XOR mask.
 */
static void inject_mutated_replay(struct datagram_fixture *fixture, const struct slice *input)
{
	struct reader reader = reader_create(input->data, input->size);
	uint8_t selector = reader_read_u8(&reader);
	struct recorded_datagram *recorded = &fixture->history[selector % HISTORY_SIZE];
	struct datagram_header header = recorded->header;

	if (recorded->body.size == 0)
		return;
	while (reader.remaining_bytes >= 2) {
		size_t offset = reader_read_u8(&reader) % recorded->body.size;

		recorded->body.data[offset] ^= reader_read_u8(&reader);
	}
	header.tag ^= selector / HISTORY_SIZE / 4U;
	send_with_header(fixture, &header, recorded->body.data, recorded->body.size);
}

/* Injects a block of one symbol, with an arbitrary header and a correct checksum. */
static void inject_block(struct datagram_fixture *fixture, const struct slice *input)
{
	struct reader reader = reader_create(input->data, input->size);
	uint8_t block[BLOCK_HEADER_SIZE + UINT8_MAX], body[MAX_DATAGRAM_SIZE];
	struct writer writer = writer_create(body, sizeof(body));
	struct symbol symbol = { .block_id = reader_read_u8(&reader),
				 .source_count = 1,
				 .data = block };
	struct block_header header = { .shape = (enum chunk_type)(reader_read_u8(&reader) %
								  CHUNK_GAP) };

	header.is_compressed = reader_read_u8(&reader) & 1;
	header.uncompressed_size = reader_read_u16(&reader);
	header.message_count = reader_read_u8(&reader);
	header.position.bytes = reader_read_u16(&reader);
	header.position.messages = reader_read_u8(&reader);
	header.stored_size = (uint32_t)reader.remaining_bytes;
	reader_read_bytes(&reader, block + BLOCK_HEADER_SIZE, header.stored_size);
	block_encode_header(block, &header);
	symbol.size = BLOCK_HEADER_SIZE + header.stored_size;
	datagram_encode_symbol(&writer, &symbol);
	inject_datagram(fixture, DATAGRAM_PIECE,
			&(struct slice){ .data = body, .size = writer.size });
}

static void run_step(struct datagram_fixture *fixture, enum datagram_step step,
		     const struct slice *input)
{
	if (step == STEP_RAW)
		group_receive_datagram(fixture->lan.members[RECEIVER]->group,
				       &(union udp_address){}, input->data,
				       datagram_find_segment_size(input->data, input->size));
	else if (step == STEP_BLOCK)
		inject_block(fixture, input);
	else if (step == STEP_REPLAY)
		inject_mutated_replay(fixture, input);
	else if (step == STEP_TOGGLE_SEND_BLOCK)
		fixture->lan.members[input->size % 2]->socket->is_send_blocked ^= true;
	else if (step == STEP_WAIT)
		lan_run_until(&fixture->lan, input->size * input->size * MILLISECOND, nullptr);
	else
		inject_datagram(fixture, (enum datagram_type)step, input);
	lan_run_until(&fixture->lan, 1, nullptr);
}

static void configure_scenario(struct datagram_fixture *fixture, unsigned flags)
{
	static uint8_t announcement[] = "anything";
	static const struct slice report = { .data = announcement, .size = sizeof(announcement) };
	bool has_messages = flags & SCENARIO_MESSAGES;

	fixture->source = (struct sim_source){
		.info = { .name = "x",
			  .kind = has_messages ? PIPE_FRAMED : PIPE_BYTES,
			  .is_best_effort = has_messages && flags & SCENARIO_BEST_EFFORT,
			  .expected_count = flags & SCENARIO_ACKNOWLEDGED ? 1 : 0,
			  .compression_level = flags & SCENARIO_DEFLATE ? 1 : 0 },
		.size = 20000,
		.max_message_size = 5000,
		.rate = flags & SCENARIO_FAST_SOURCE ? 200000 : 1
	};
	fixture->source.is_rewindable =
		flags & SCENARIO_REWINDABLE && pipe_info_allows_rewind(&fixture->source.info);
	fixture->source.is_resumable = flags & SCENARIO_RESUMABLE;
	fixture->is_late = fixture->source.is_rewindable && flags & SCENARIO_LATE;
	if (fixture->is_late)
		fixture->source.info.size = fixture->source.size += PREFIX_MIN_SEGMENT_SIZE;
	fixture->lan.group_config.key = flags & SCENARIO_KEY ? &key : nullptr;
	fixture->lan.group_config.limits.window_messages = flags & SCENARIO_MESSAGE_WINDOW ? 2 : 0;
	fixture->lan.group_config.subscriptions =
		(struct local_subscriptions){ { { 1 } }, &report, 1 };
	fixture->lan.path.loss_probability = flags & SCENARIO_LOSS ? 0.2 : 0;
	fixture->lan.udp.tap = record_datagram;
}

static void init_fixture(struct datagram_fixture *fixture, struct random *random, unsigned flags)
{
	struct lan *lan = &fixture->lan;

	lan_init(lan, random);
	configure_scenario(fixture, flags);
	fixture->keyring = flags & SCENARIO_KEY ? keyring_create(&key) : nullptr;
	fixture->sink.port = (struct port){ .can_accept = is_subscribed, .accept = accept_pipe };
	fixture->observer.on_report = check_subscription_report;
	group_source_start(&fixture->source, lan_add_member(lan));
	task_init(&fixture->sink.task, &lan->scheduler, run_sink_task);
	lan_add_member(lan);
	if (flags & SCENARIO_LOSS || fixture->is_late) {
		fixture->second_sink.source = &fixture->source;
		group_sink_start(&fixture->second_sink, lan_add_member(lan));
	}
	if (fixture->is_late)
		lan_run_until(lan, 1100 * MILLISECOND, nullptr);
	switch_attach_port(&lan->members[RECEIVER]->engine.pipe_switch, &fixture->sink.port);
	lan_run_until(lan, MILLISECOND / 2, nullptr);
	if (flags & SCENARIO_SUBSCRIPTION_QUERY)
		group_start_subscription_query(lan->members[SENDER]->group, &fixture->observer);
	if (flags & SCENARIO_IN_PROGRESS)
		lan_run_until(lan, 30 * MILLISECOND, nullptr);
}

static void clear_fixture(struct datagram_fixture *fixture)
{
	if (fixture->sink.pipe)
		pipe_detach_consumer(fixture->sink.pipe);
	task_cancel(&fixture->sink.task);
	switch_detach_port(&fixture->sink.port);
	if (fixture->second_sink.source)
		group_sink_clear(&fixture->second_sink);
	sim_source_clear(&fixture->source);
	lan_clear(&fixture->lan);
	keyring_destroy(fixture->keyring);
	for (size_t i = 0; i < HISTORY_SIZE; i++)
		slice_release(&fixture->history[i].body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader reader = reader_create(data, size);
	struct random random = { 1 };
	struct datagram_fixture fixture = {};

	init_fixture(&fixture, &random, reader_read_u16(&reader));
	while (reader.remaining_bytes > 0 && reader_get_result(&reader) == DECODE_OK) {
		enum datagram_step step = reader_read_u8(&reader) % STEP_COUNT;
		size_t length = reader_read_u8(&reader);

		length = MIN(length, reader.remaining_bytes);
		struct slice input = slice_copy(reader_consume_bytes(&reader, length), length);

		run_step(&fixture, step, &input);
		slice_release(&input);
		assert(fixture.lan.members[RECEIVER]->engine.memory.used_bytes <=
		       fixture.lan.members[RECEIVER]->engine.memory.max_bytes);
	}
	clear_fixture(&fixture);
	return 0;
}
