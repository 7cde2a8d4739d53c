/*
 * Further passes on the link of a relay, whose peer sends arbitrary DEMAND, REWOUND, PREFIX and
 * SETTLE frames. The input is a script for that peer, and for the far ends of one incoming and one
 * outgoing pipe. Whatever the peer does, no byte may reach the incoming pipe at a wrong position.
 */
#include "base/memory.h"
#include "pipe/source_prefixes.h"
#include "support/fuzz.h"
#include "support/mock_peer.h"

enum pass_step : uint8_t {
	/* The peer. */
	STEP_DATA,
	STEP_END,
	STEP_REWOUND,
	STEP_PREFIX,
	STEP_SETTLE,
	STEP_DEMAND,
	STEP_REPLACED,
	/* The consumer of the incoming pipe, and the producer of the outgoing one. */
	STEP_REWIND,
	STEP_HASH,
	STEP_PRODUCE,
	STEP_COUNT,
};

constexpr uint32_t INCOMING_PIPE_NUMBER = 1;
constexpr uint32_t OUTGOING_PIPE_NUMBER = 1 | FRAME_PIPE_PEER_INITIATED;
constexpr struct pipe_info PIPE_INFO = { .size = MIB, .expected_count = 1 };

struct script_state {
	struct mock_peer peer;
	struct pipe *incoming, *outgoing;
	uint64_t offset, position; /* of the peer, in its stream and in its pipe */
};

/* The byte at each position is the low byte of that position. */
static struct chunk create_chunk(uint64_t position, size_t size)
{
	struct slice slice = slice_allocate(size);

	for (size_t i = 0; i < size; i++)
		slice.data[i] = (uint8_t)(position + i);
	return (struct chunk){ .slice = slice };
}

static void send_data(struct script_state *state, size_t size)
{
	struct chunk chunk = create_chunk(state->position, size);

	mock_peer_send_data(&state->peer, INCOMING_PIPE_NUMBER, (struct extent){ state->offset, 0 },
			    &chunk);
	slice_release(&chunk.slice);
	state->offset += size;
	state->position += size;
}

static void send_frame(struct script_state *state, enum pass_step step, uint8_t value)
{
	struct frame_header header = { .pipe_number = INCOMING_PIPE_NUMBER,
				       .offset = state->offset };
	FRAME_FIELDS(fields);

	if (step == STEP_END) {
		header.type = FRAME_END;
		frame_encode_end(&fields, &(struct end_frame){ .status = STATUS_NONE });
	} else if (step == STEP_REWOUND) {
		header.type = FRAME_REWOUND;
		state->position = value;
		frame_encode_rewound(&fields, value);
	} else if (step == STEP_PREFIX) {
		header.type = FRAME_PREFIX;
		codec_encode_prefix(&fields,
				    &(struct prefix){ .size = value * PREFIX_MIN_SEGMENT_SIZE });
	} else if (step == STEP_SETTLE) {
		header.type = FRAME_SETTLE;
		header.flags = value & FRAME_FINAL;
	} else if (step == STEP_DEMAND) {
		header = (struct frame_header){ FRAME_DEMAND, value & 7,
						.pipe_number = OUTGOING_PIPE_NUMBER,
						.offset = (uint64_t)(value >> 4)
							  << (value & 8 ? 60 : 4) };
	} else {
		header = (struct frame_header){ FRAME_ANSWER, .pipe_number = OUTGOING_PIPE_NUMBER };
		codec_encode_response(&fields,
				      &(struct response){ .kind = value & 1 ? RESPONSE_PRESENCE
									    : RESPONSE_REPLACED,
							  .subscriber.id.bytes[0] = value });
	}
	mock_peer_send_frame(&state->peer, header, &fields);
}

static void produce_data(struct pipe *pipe, uint8_t value)
{
	pipe->passes.is_rewind_pending = false;
	if (source_prefixes_is_requested(pipe)) {
		struct prefix prefix = source_prefixes_get_longest(pipe);

		prefix.size = prefix_get_segment_end(prefix.size, pipe->info->size);
		source_prefixes_append(pipe, value & 1 ? &prefix : nullptr);
	}
	if (value == 0)
		pipe_end(pipe, STATUS_NONE);
	else if (pipe->state == PIPE_OPEN)
		pipe_write_chunk(pipe, create_chunk(pipe->written.bytes, value));
}

static void run_step(struct script_state *state, enum pass_step step, uint8_t value)
{
	struct pipe *pipe = state->incoming;
	struct prefix prefix = source_prefixes_get_longest(pipe);

	if (step == STEP_DATA)
		send_data(state, 1 + (size_t)value);
	else if (step < STEP_REWIND)
		send_frame(state, step, value);
	else if (step == STEP_REWIND && pipe->state != PIPE_ABORTED && !pipe->is_interrupted)
		pipe_rewind(pipe, MIN(value, pipe->dequeued.bytes));
	else if (step == STEP_HASH && prefix.size < pipe->info->size)
		(void)source_prefixes_poll_next(pipe, &prefix);
	else if (step == STEP_PRODUCE)
		produce_data(state->outgoing, value);
}

static void check_incoming_data(struct pipe *pipe)
{
	for (struct chunk chunk; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);) {
		struct chunk expected =
			create_chunk(pipe->dequeued.bytes - chunk.slice.size, chunk.slice.size);

		assert(memcmp(chunk.slice.data, expected.slice.data, chunk.slice.size) == 0);
		slice_release(&expected.slice);
		slice_release(&chunk.slice);
	}
	pipe_mark_consumed(pipe, pipe->dequeued);
	assert(source_prefixes_get_longest(pipe).size <= pipe->info->size);
}

static void open_pipes(struct script_state *state)
{
	struct mock_peer *peer = &state->peer;
	struct pipe_info info = PIPE_INFO;

	info.name = "pipe";
	mock_peer_init(peer, ROLE_RELAY);
	peer->hello.role = ROLE_RELAY;
	mock_peer_dial_link(peer);
	mock_peer_send_open(peer, INCOMING_PIPE_NUMBER, &info, FRAME_STARTED | FRAME_REWINDABLE);
	mock_peer_advance_time(peer, 0);
	state->incoming = peer->pipes[0];
	pipe_set_group_route(state->incoming, GROUP_ROUTE_REMOTE);
	state->outgoing = mock_peer_offer_pipe(peer, &info);
	pipe_enable_rewind(state->outgoing);
	pipe_start(state->outgoing);
	mock_peer_advance_time(peer, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script_state state = {};

	open_pipes(&state);
	for (size_t i = 0; i + 1 < size && state.peer.link; i += 2) {
		run_step(&state, data[i] % STEP_COUNT, data[i + 1]);
		mock_peer_advance_time(&state.peer, 0);
		check_incoming_data(state.incoming);
	}
	pipe_detach_producer(state.outgoing);
	bool is_leak_free = mock_peer_clear(&state.peer);

	assert(is_leak_free);
	return 0;
}
