/*
 * The link engine with a peer that sends arbitrary frames. The input is a mode byte and a script.
 * The harness adds the checksums, sequence numbers and offsets that a fuzzer would never find.
 */
#include "base/memory.h"
#include "base/units.h"
#include "support/fuzz.h"
#include "support/mock_peer.h"
#include "support/test_principal.h"

enum link_mode_flag : uint8_t {
	MODE_ROLE_MASK = 3,
	MODE_ONE_WAY = 4,
	MODE_RESUMABLE = 8,
	MODE_SMALL_WINDOWS = 16,
	MODE_PIPE_COUNT = 32,
	MODE_PARALLEL = 64,
	MODE_RESTRICTED = 128,
};
enum link_step : uint8_t {
	STEP_FRAME,
	STEP_OPEN,
	STEP_DATA,
	STEP_END,
	STEP_ACK,
	STEP_LOST,
	STEP_CREDIT,
	STEP_SKIP_FRAME,
	STEP_BYTES,
	STEP_RECONNECT,
	STEP_WAIT,
	STEP_TOGGLE_READING,
	STEP_OFFER,
	STEP_CONSUME,
	STEP_STOP,
	STEP_COUNT,
};

constexpr uint32_t PIPE_NUMBER_COUNT = 4;
constexpr uint32_t MAX_OFFERS = 8;
constexpr uint32_t SIZE_UNIT = 256;
constexpr size_t MAX_OUTPUT_SIZE = 8 << 20;

static const uint8_t zeroes[UINT8_MAX * SIZE_UNIT];

struct script_state {
	struct mock_peer peer;
	struct reader script;
	struct extent sent[PIPE_NUMBER_COUNT]; /* of the pipes that the mock peer has opened */
	bool is_inside_message[MAX_MOCK_PEER_PIPES];
	unsigned offer_count;
};

static struct writer read_bytes(struct script_state *state)
{
	size_t requested_size = reader_read_u8(&state->script),
	       size = MIN(requested_size, state->script.remaining_bytes);

	return (struct writer){ .data = (uint8_t *)reader_consume_bytes(&state->script, size),
				.size = size };
}

static struct pipe_info decode_pipe_info(uint8_t bits)
{
	enum pipe_kind kind = bits & 3;

	return (struct pipe_info){ .name = "pipe",
				   .kind = kind,
				   .is_best_effort = kind != PIPE_BYTES && bits & 4,
				   .is_duplex = bits & 8,
				   .compression_level = (bits >> 4) & 3,
				   .expected_count = bits >> 6 };
}

static void send_arbitrary_frame(struct script_state *state, uint8_t bits)
{
	struct frame_header header = { .type = reader_read_u8(&state->script) };

	header.flags = reader_read_u8(&state->script);
	header.pipe_number = bits % PIPE_NUMBER_COUNT | (bits & 4 ? FRAME_PIPE_PEER_INITIATED : 0);
	header.offset = reader_read_uint(&state->script, bits & 8 ? sizeof(uint64_t) : 1);

	struct writer payload = read_bytes(state);

	mock_peer_send_frame(&state->peer, header, &payload);
}

static void send_hole(struct script_state *state, uint32_t pipe_number, uint64_t size)
{
	struct frame_header header = { FRAME_HOLE, .pipe_number = pipe_number,
				       .offset = state->sent[pipe_number].bytes };
	FRAME_FIELDS(fields);

	frame_encode_hole(&fields, size);
	mock_peer_send_frame(&state->peer, header, &fields);
	state->sent[pipe_number].bytes += size;
}

static void send_data(struct script_state *state, uint8_t bits)
{
	struct extent *sent = &state->sent[bits % PIPE_NUMBER_COUNT];
	struct chunk chunk = { .slice.data = (uint8_t *)zeroes, .type = (bits >> 2) & 7 };

	chunk.slice.size = (size_t)reader_read_u8(&state->script) * (bits & 0x20 ? SIZE_UNIT : 1);
	chunk.message_count = reader_read_u8(&state->script);
	if (chunk.type == CHUNK_HOLE) {
		send_hole(state, bits % PIPE_NUMBER_COUNT,
			  (uint64_t)chunk.slice.size << chunk.message_count % 64);
		return;
	}
	if (!(bits & 0x40))
		mock_peer_send_data(&state->peer, bits % PIPE_NUMBER_COUNT, *sent, &chunk);
	extent_add_chunk(sent, &chunk);
}

/* A reliable pipe that reaches PIPE_ENDED has received everything that END counts. */
static void send_end(struct script_state *state, uint8_t bits)
{
	uint32_t pipe_number = bits % PIPE_NUMBER_COUNT;
	bool is_partial = bits & 4;
	struct mock_peer *peer = &state->peer;
	struct extent sent = state->sent[pipe_number];
	bool was_open[MAX_MOCK_PEER_PIPES] = {};
	FRAME_FIELDS(fields);

	for (size_t i = 0; i < peer->pipe_count; i++)
		was_open[i] = peer->pipes[i] && peer->pipes[i]->state == PIPE_OPEN;
	frame_encode_end(&fields, &(struct end_frame){ sent.messages, .status = STATUS_NONE });
	mock_peer_send_frame(peer,
			     (struct frame_header){ FRAME_END, is_partial ? FRAME_PARTIAL : 0,
						    .pipe_number = pipe_number,
						    .offset = sent.bytes },
			     &fields);
	for (size_t i = 0; i < peer->pipe_count && !peer->is_one_way; i++) {
		const struct pipe *pipe = peer->pipes[i];

		if (!was_open[i] || pipe->state != PIPE_ENDED)
			continue;
		assert(pipe->is_partial || !is_partial);
		if (!pipe->info->is_best_effort)
			assert(pipe->written.bytes == sent.bytes &&
			       pipe->written.messages == sent.messages);
	}
}

static void send_credit(struct script_state *state, uint8_t bits)
{
	struct credit credit = { .serial = bits >> 7 };
	struct frame_header header = { FRAME_CREDIT, .pipe_number = bits % MAX_OFFERS |
								    FRAME_PIPE_PEER_INITIATED };
	FRAME_FIELDS(fields);

	header.offset = reader_read_u16(&state->script);
	credit.consumed_message_count = bits & 0x40 ? header.offset : 0;
	credit.reports_durability = bits & 0x20;
	credit.durable_message_count = credit.consumed_message_count >> (bits >> 3 & 3);
	credit.byte_limit = header.offset + (uint64_t)reader_read_u8(&state->script) * SIZE_UNIT;
	frame_encode_credit(&fields, &credit);
	mock_peer_send_frame(&state->peer, header, &fields);
}

static void send_lost(struct mock_peer *peer, uint8_t bits)
{
	uint64_t first_sequence = link_get_counters(peer->link).acked_frame_count + (bits >> 4);
	FRAME_FIELDS(fields);

	writer_write_u32(&fields, bits & 0xf);
	mock_peer_send_frame(peer, (struct frame_header){ FRAME_LOST, .offset = first_sequence },
			     &fields);
}

static void reconnect_link(struct mock_peer *peer, uint8_t bits)
{
	bool was_restarted = bits & 1;

	peer->hello.link_id.bytes[0] += was_restarted;
	peer->hello.received_frame_count =
		was_restarted ? 0 : link_get_counters(peer->link).acked_frame_count + (bits >> 4);
	mock_peer_dial_link(peer);
}

static void offer_pipe(struct script_state *state, uint8_t bits)
{
	struct pipe_info info = decode_pipe_info(bits);
	size_t size = 1 + (size_t)reader_read_u8(&state->script) * (SIZE_UNIT - 1);

	if (state->offer_count++ >= MAX_OFFERS)
		return;
	info.kind = info.kind == PIPE_BYTES ? PIPE_BYTES : PIPE_NULL;
	info.name = size & 4 ? "denied" : info.name;
	info.accepts_replies = size & 8;

	struct pipe *pipe = mock_peer_offer_pipe(&state->peer, &info);

	pipe_write_chunk(pipe, (struct chunk){ slice_copy(zeroes, size),
					       info.kind == PIPE_NULL ? size : 0,
					       .type = CHUNK_COMPLETE });
	mock_peer_advance_time(&state->peer, size & 2 ? 3 * SECOND : 0);
	pipe_start(pipe);
	pipe_end(pipe, STATUS_NONE);
	assert(!state->peer.principal || !(size & 4) || pipe->dequeued.bytes == 0);
	pipe_detach_producer(pipe);
}

/* A chunk that a link delivers must be valid input for another link, as in a relay. */
static void check_chunk(const struct pipe *pipe, const struct chunk *chunk, bool *is_inside_message)
{
	if (pipe->info->kind == PIPE_BYTES) {
		assert(chunk->type == (chunk->hole_size > 0 ? CHUNK_HOLE : CHUNK_COMPLETE) &&
		       chunk_get_size(chunk) > 0 && chunk->message_count == 0);
		return;
	}
	assert(chunk_is_valid(chunk->type,
			      (struct extent){ chunk->slice.size, chunk->message_count }));
	assert(chunk->type == CHUNK_GAP ? pipe->info->is_best_effort
					: chunk_starts_message(chunk) != *is_inside_message);
	*is_inside_message = !chunk_ends_message(chunk);
}

static void consume_pipe(struct script_state *state, uint8_t bits)
{
	size_t index = bits % MAX_MOCK_PEER_PIPES;
	struct pipe *pipe = state->peer.pipes[index];
	struct chunk chunk;

	if (!pipe)
		return;
	while (pipe_pop_hole(pipe, UINT64_MAX, &chunk) ||
	       pipe_pop_chunk(pipe, (struct extent){ 1000, 30 }, &chunk)) {
		check_chunk(pipe, &chunk, &state->is_inside_message[index]);
		slice_release(&chunk.slice);
	}
	pipe_mark_consumed(pipe, pipe->dequeued);
	if (bits & 0x08)
		pipe_confirm_durable(pipe, pipe->consumed.messages);
	if (bits & 0x10)
		pipe_send_response(pipe,
				   &(struct response){ .kind = (bits >> 6) + RESPONSE_DECLINE });
	if (bits & 0x20) {
		pipe_detach_consumer(pipe);
		state->peer.pipes[index] = nullptr;
	}
}

static void run_step(struct script_state *state, enum link_step step, uint8_t bits)
{
	struct mock_peer *peer = &state->peer;
	struct pipe_info info;
	struct writer bytes;

	switch (step) {
	case STEP_FRAME:
		send_arbitrary_frame(state, bits);
		break;
	case STEP_OPEN:
		info = decode_pipe_info(reader_read_u8(&state->script));
		info.name = bits & 8 ? "denied" : info.name;
		state->sent[bits % PIPE_NUMBER_COUNT] = (struct extent){};
		mock_peer_send_open(peer, bits % PIPE_NUMBER_COUNT, &info,
				    (bits & 4 ? 0 : FRAME_STARTED) |
					    (bits >> 5 & (FRAME_REOPENED | FRAME_CONTINUED)));
		break;
	case STEP_DATA:
		send_data(state, bits);
		break;
	case STEP_END:
		send_end(state, bits);
		break;
	case STEP_ACK:
		mock_peer_send_frame(
			peer,
			(struct frame_header){
				FRAME_ACK,
				.offset = link_get_counters(peer->link).sent_frame_count - bits },
			nullptr);
		break;
	case STEP_LOST:
		send_lost(peer, bits);
		break;
	case STEP_CREDIT:
		send_credit(state, bits);
		break;
	case STEP_SKIP_FRAME:
		peer->end.frame_sequence += bits - 1U;
		break;
	case STEP_BYTES:
		bytes = read_bytes(state);
		mock_peer_send_bytes(peer, bytes.data, bytes.size);
		break;
	case STEP_RECONNECT:
		reconnect_link(peer, bits);
		break;
	case STEP_WAIT:
		mock_peer_advance_time(peer, bits * SECOND / 4);
		break;
	case STEP_TOGGLE_READING:
		peer->is_read_paused = !peer->is_read_paused;
		break;
	case STEP_OFFER:
		offer_pipe(state, bits);
		break;
	case STEP_CONSUME:
		consume_pipe(state, bits);
		break;
	default:
		if (bits & 1)
			link_interrupt(peer->link, "interrupted");
		else
			link_shut_down(peer->link);
	}
}

static void start_link(struct mock_peer *peer, uint8_t mode)
{
	mock_peer_init(peer, (enum link_role)(mode & MODE_ROLE_MASK));
	peer->is_one_way = mode & MODE_ONE_WAY;
	peer->hello.link_id.bytes[1] = 1;
	peer->hello.resume_timeout_ns = mode & MODE_RESUMABLE ? MINUTE : 0;
	peer->hello.pipe_count = mode & MODE_PIPE_COUNT ? 2 : 0;
	peer->hello.reorder_bytes = mode & MODE_PARALLEL ? MIB : 0;
	if (mode & MODE_SMALL_WINDOWS) {
		peer->engine.limits.window_bytes = peer->hello.window_bytes = SIZE_UNIT;
		peer->engine.limits.window_messages = peer->hello.window_messages = SIZE_UNIT / 2;
		peer->engine.memory.max_bytes = KIB;
	}
	if (mode & MODE_RESTRICTED)
		peer->principal = test_principal_create("client", "send=pipe receive=pipe");
	mock_peer_dial_link(peer);
}

/* A pipe without an origin is the reverse half of one that the link has been offered. */
static void check_rights(const struct mock_peer *peer)
{
	for (size_t i = 0; i < peer->pipe_count && peer->principal; i++) {
		const struct pipe_info *info = peer->pipes[i] ? peer->pipes[i]->info : nullptr;

		if (!info || id_is_nil(&info->origin.id))
			continue;
		assert(strcmp(info->origin.name, "client") == 0);
		assert(strcmp(info->name, "pipe") == 0 || strcmp(info->name, "pipe.stdout") == 0 ||
		       strcmp(info->name, "pipe.stderr") == 0 ||
		       (pipe_info_is_internal(info) &&
			peer->manager->table.config.role == ROLE_RELAY));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script_state state = { .script = reader_create(data, size) };

	start_link(&state.peer, reader_read_u8(&state.script));
	while (state.peer.link && state.script.remaining_bytes > 0 &&
	       reader_get_result(&state.script) == DECODE_OK) {
		enum link_step step = reader_read_u8(&state.script) % STEP_COUNT;

		run_step(&state, step, reader_read_u8(&state.script));
		mock_peer_advance_time(&state.peer, 0);
		check_rights(&state.peer);
		assert(state.peer.connection->output.size < MAX_OUTPUT_SIZE);
	}
	bool is_leak_free = mock_peer_clear(&state.peer);

	assert(is_leak_free);
	return 0;
}
