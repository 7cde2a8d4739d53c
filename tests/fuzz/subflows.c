/*
 * The subflows of a parallel link, with a peer that sends frames and ACKs in any order on any of
 * them. The input is a script of three-byte steps: what to do, on which subflow, and a number.
 */
#include <assert.h>

#include "base/memory.h"
#include "base/units.h"
#include "link/subflow_set.h"
#include "support/fuzz.h"
#include "support/test_scheduler.h"

enum subflow_step : uint8_t {
	STEP_DATA,
	STEP_ACK,
	STEP_WRONG_ACK,
	STEP_CORRUPT,
	STEP_SEND,
	STEP_WAIT,
	STEP_COUNT
};

constexpr size_t CONNECTION_COUNT = 4;
constexpr size_t MAX_PAYLOAD_SIZE = 64 * KIB;
constexpr uint64_t MEMORY_BYTES = 64 * KIB;
constexpr uint32_t NEGATIVE_DISTANCE_COUNT = 4;      /* which are duplicates */
constexpr uint32_t FIRST_SEQUENCE = UINT32_MAX - 20; /* so that it wraps around */

static const uint8_t zeroes[MAX_PAYLOAD_SIZE];

struct script_state {
	struct scheduler scheduler;
	struct task task;
	struct log log;
	struct bdp_estimator bdp;
	struct budget budget;
	struct subflow_set *set;
	struct connection *connections[CONNECTION_COUNT];
	uint32_t expected_sequence;
	uint64_t link_ack;
};

static struct connection *open_connection(struct script_state *state)
{
	struct connection *connection = connection_create(
		&(struct connection_config){ .mode = CONNECTION_RESPONDER, .log = &state->log },
		&state->task);

	connection->state = CONNECTION_ESTABLISHED;
	return connection;
}

static void inject_frame(struct connection *connection, struct frame_header header, size_t size,
			 bool is_corrupt)
{
	uint8_t buffer[FRAME_HEADER_SIZE];
	struct writer writer = writer_create(buffer, sizeof(buffer));

	frame_describe_payload(&header, &FRAME_NO_FIELDS,
			       &(struct slice){ .data = (uint8_t *)zeroes, .size = size });
	header.payload_checksum += is_corrupt;
	frame_encode_header(&writer, &header);
	scanner_append_bytes(&connection->scanner, writer.data, writer.size);
	scanner_append_bytes(&connection->scanner, zeroes, size);
}

static void run_step(struct script_state *state, enum subflow_step step, uint8_t bits,
		     uint8_t number)
{
	struct subflow *subflow = state->set->subflows[bits % state->set->count];
	size_t size = MAX_PAYLOAD_SIZE >> (bits >> 4);
	struct frame_header header = { FRAME_DATA, .length = (uint32_t)size };

	switch (step) {
	case STEP_DATA:
	case STEP_CORRUPT:
		header.sequence = state->expected_sequence + number - NEGATIVE_DISTANCE_COUNT;
		header.offset = header.sequence;
		inject_frame(subflow->connection, header, size, step == STEP_CORRUPT);
		break;
	case STEP_ACK:
	case STEP_WRONG_ACK:
		header = (struct frame_header){
			FRAME_ACK, .sequence = subflow->received_count + (step == STEP_WRONG_ACK),
			.pipe_number = subflow->acked_count + (bits >> 4), .offset = number
		};
		inject_frame(subflow->connection, header, 0, false);
		break;
	case STEP_SEND:
		state->set->is_interactive = number & 1;
		assert(subflow_set_get_bulk_quota(state->set) <= FRAME_MAX_DATA_SIZE);
		subflow = subflow_set_send_frame(state->set, header, nullptr, nullptr);
		assert(subflow->connection->error == CONNECTION_OK);
		break;
	default:
		bdp_estimator_record_rtt(&state->bdp, number * MILLISECOND);
		scheduler_run_tasks(&state->scheduler,
				    state->scheduler.now_ns + number * MILLISECOND);
	}
}

/* Whatever arrives, frames come out in order and once, and ACKs never go back. */
static void check_frames(struct script_state *state)
{
	struct frame frame;

	while (subflow_set_next_frame(state->set, state->expected_sequence, &frame) == SCAN_FRAME) {
		assert(frame.header.sequence == state->expected_sequence);
		if (frame.header.type == FRAME_ACK) {
			assert(frame.header.offset >= state->link_ack);
			state->link_ack = frame.header.offset;
		} else {
			assert(frame.header.offset == state->expected_sequence);
			state->expected_sequence++;
		}
		slice_release(&frame.payload);
	}
	assert(state->budget.used_bytes < 2 * MEMORY_BYTES + 3 * FRAME_MAX_PAYLOAD_SIZE);
}

static void supervise_subflows(struct subflow_set *set)
{
	size_t stalled_count = 0;

	for (size_t i = set->count - 1; i > 0; i--)
		if (set->subflows[i]->connection->error != CONNECTION_OK)
			subflow_set_remove(set, i);
	while (subflow_set_poll_stalled(set))
		stalled_count++;
	assert(stalled_count < set->count);
	subflow_set_flush_acks(set, 0, SECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script_state state = { .budget.max_bytes = MEMORY_BYTES,
				      .expected_sequence = FIRST_SEQUENCE };

	scheduler_init(&state.scheduler, HOUR);
	task_init(&state.task, &state.scheduler, test_scheduler_ignore_wakeup);
	for (size_t i = 0; i < CONNECTION_COUNT; i++)
		state.connections[i] = open_connection(&state);
	state.set =
		subflow_set_create(state.connections[0], &state.task, &state.bdp, &state.budget);
	for (size_t i = 1; i < CONNECTION_COUNT; i++)
		subflow_set_add(state.set, state.connections[i]);
	for (; size >= 3 && state.connections[0]->error == CONNECTION_OK; data += 3, size -= 3) {
		run_step(&state, data[0] % STEP_COUNT, data[1], data[2]);
		check_frames(&state);
		supervise_subflows(state.set);
	}
	subflow_set_destroy(state.set);
	connection_drop(state.connections[0]);
	for (size_t i = 0; i < CONNECTION_COUNT; i++)
		connection_detach_io(state.connections[i]);
	task_cancel(&state.task);
	assert(state.budget.used_bytes == 0);
	return 0;
}
