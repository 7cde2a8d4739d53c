/*
 * The input is a script for the two ends of redelivery through relays. It gives a subscriber
 * arbitrary attempts, and an origin arbitrary responses. Whatever either passes on must be the
 * source's messages, in order and without a gap.
 */
#include "base/memory.h"
#include "endpoint/durable_sender.h"
#include "pipe/attempt.h"
#include "session/durable_receiver.h"
#include "support/fuzz.h"

constexpr size_t MAX_ATTEMPTS = 4;
constexpr size_t MESSAGE_SIZE = 8;
constexpr uint64_t TIMEOUT_NS = 20 * SECOND;

struct attempt_slot {
	struct pipe *pipe; /* or nullptr */
	uint64_t offset;   /* in the source, of the next byte */
	bool has_offset;
};

struct fixture {
	struct reader script;
	struct scheduler scheduler;
	struct log log;
	struct engine_context engine;
	struct port ingress;
	struct attempt_slot attempts[MAX_ATTEMPTS];
	struct attempt_slot whole; /* the sink's pipe, or the source's */

	struct subscription_set subscriptions;
	struct port link;
	size_t accepted_count;
};

static const struct pipe_info PIPE_INFO = { .uuid.bytes = { 1 },
					    .name = "log",
					    .origin.name = "web",
					    .expected_count = 1,
					    .kind = PIPE_LINES };

static uint8_t get_source_byte(uint64_t offset)
{
	return offset % MESSAGE_SIZE == MESSAGE_SIZE - 1 ? '\n' : (uint8_t)('0' + offset % 71);
}

/* Writes a fragment of a message, or complete messages. */
static void write_source_bytes(struct attempt_slot *slot, size_t size)
{
	size_t partial_size = slot->offset % MESSAGE_SIZE;
	enum chunk_type type = size < MESSAGE_SIZE ? CHUNK_FIRST : CHUNK_COMPLETE;

	if (!slot->pipe || slot->pipe->state != PIPE_OPEN || size == 0)
		return;
	if (partial_size > 0) {
		size = MIN(size, MESSAGE_SIZE - partial_size);
		type = partial_size + size < MESSAGE_SIZE ? CHUNK_MIDDLE : CHUNK_LAST;
	} else if (type == CHUNK_COMPLETE) {
		size -= size % MESSAGE_SIZE;
	}
	struct slice slice = slice_allocate(size);

	for (size_t i = 0; i < size; i++)
		slice.data[i] = get_source_byte(slot->offset++);
	pipe_write_chunk(slot->pipe, (struct chunk){ slice, (partial_size + size) / MESSAGE_SIZE,
						     .type = type });
}

static void check_source_bytes(struct attempt_slot *slot)
{
	for (struct chunk chunk; pipe_pop_chunk(slot->pipe, EXTENT_UNLIMITED, &chunk);) {
		assert(slot->has_offset);
		assert(chunk_starts_message(&chunk) == (slot->offset % MESSAGE_SIZE == 0));
		for (size_t i = 0; i < chunk.slice.size; i++, slot->offset++)
			assert(chunk.slice.data[i] == get_source_byte(slot->offset));
		assert(chunk_ends_message(&chunk) == (slot->offset % MESSAGE_SIZE == 0));
		slice_release(&chunk.slice);
	}
	pipe_mark_consumed(slot->pipe, slot->pipe->dequeued);
}

static void run_tasks(struct fixture *fixture, uint64_t duration_ns)
{
	struct scheduler *scheduler = &fixture->scheduler;

	scheduler_run_tasks(scheduler, scheduler->now_ns + duration_ns);
	while (scheduler_get_deadline(scheduler) <= scheduler->now_ns)
		scheduler_run_tasks(scheduler, scheduler->now_ns);
}

static void detach_slot(struct attempt_slot *slot, void (*detach)(struct pipe *pipe))
{
	if (slot->pipe)
		detach(slot->pipe);
	*slot = (struct attempt_slot){};
}

/* The subscriber. */

static void accept_output(struct port *port, struct pipe *pipe)
{
	struct fixture *fixture = CONTAINER_OF(port, struct fixture, subscriptions.port);

	detach_slot(&fixture->whole, pipe_detach_consumer);
	fixture->whole.pipe = pipe;
	pipe_send_response(pipe, &(struct response){ .kind = RESPONSE_JOIN });
}

static void offer_attempt(struct fixture *fixture, struct attempt_slot *slot, uint8_t number)
{
	struct pipe_info info = PIPE_INFO;

	detach_slot(slot, pipe_detach_producer);
	info.attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){};
	attribute_list_add_attempt_reference(
		&info.attributes,
		&(struct attempt_reference){ info.uuid, 1U + number, .timeout_ns = TIMEOUT_NS });
	slot->pipe = pipe_create(&info, nullptr, nullptr);
	switch_offer_pipe(&fixture->ingress, slot->pipe);
}

static void start_attempt(struct attempt_slot *slot, uint8_t bits)
{
	struct start_entry entry = { .subscriber_id.bytes = { bits >> 7 },
				     .message_index = bits >> 4 & 7 };

	if (!slot->pipe || slot->pipe->is_started)
		return;
	slot->offset = (bits & 0xf) * MESSAGE_SIZE;
	slot->pipe->start_list = start_list_encode(bits & 0xf, &entry, 1);
	pipe_start(slot->pipe);
}

static void run_subscriber_step(struct fixture *fixture, uint8_t step, uint8_t bits)
{
	struct attempt_slot *slot = &fixture->attempts[step % MAX_ATTEMPTS],
			    *sink = &fixture->whole;

	switch (step / MAX_ATTEMPTS % 8) {
	case 0:
		offer_attempt(fixture, slot, bits);
		break;
	case 1:
		start_attempt(slot, bits);
		break;
	case 2:
	case 3:
		write_source_bytes(slot, slot->pipe && slot->pipe->is_started ? bits : 0);
		break;
	case 4:
		if (slot->pipe && slot->pipe->is_started && slot->offset % MESSAGE_SIZE == 0)
			pipe_end(slot->pipe, STATUS_NONE);
		break;
	case 5:
		if (slot->pipe)
			slot->pipe->is_abort_final = bits & 1;
		detach_slot(slot, pipe_detach_producer);
		break;
	case 6:
		if (sink->pipe && bits & 1)
			pipe_confirm_durable(sink->pipe, sink->pipe->consumed.messages);
		if (sink->pipe && bits & 2)
			pipe_send_response(sink->pipe,
					   &(struct response){ .kind = RESPONSE_FAILED });
		if (bits & 4)
			detach_slot(sink, pipe_detach_consumer);
		break;
	default:
		run_tasks(fixture, bits * SECOND / 8);
	}
	run_tasks(fixture, 0);
	if (!sink->pipe || !sink->pipe->is_started)
		return;
	/* A sink that follows an expired one may start after `next`, at what that one confirmed. */
	if (!sink->has_offset && sink->pipe->queue.size > 0) {
		const uint8_t *first = chunk_queue_peek(&sink->pipe->queue)->slice.data;

		for (sink->has_offset = true; get_source_byte(sink->offset) != *first;)
			sink->offset += MESSAGE_SIZE;
	}
	check_source_bytes(sink);
}

static void run_subscriber(struct fixture *fixture)
{
	struct durable_receiver receiver;

	subscription_set_init(&fixture->subscriptions, &fixture->engine,
			      &(struct subscription_config){ .has_fallback = true });
	fixture->subscriptions.port.accept = accept_output;
	switch_attach_port(&fixture->engine.pipe_switch, &fixture->subscriptions.port);
	durable_receiver_init(&receiver, &fixture->subscriptions);
	while (fixture->script.remaining_bytes > 0) {
		uint8_t step = reader_read_u8(&fixture->script);

		run_subscriber_step(fixture, step, reader_read_u8(&fixture->script));
	}
	for (size_t i = 0; i < MAX_ATTEMPTS; i++)
		detach_slot(&fixture->attempts[i], pipe_detach_producer);
	detach_slot(&fixture->whole, pipe_detach_consumer);
	durable_receiver_clear(&receiver);
	subscription_set_clear(&fixture->subscriptions);
}

/* The origin. */

static bool can_accept_attempt(struct port *, const struct pipe_info *)
{
	return true;
}

static void accept_attempt(struct port *port, struct pipe *pipe)
{
	struct fixture *fixture = CONTAINER_OF(port, struct fixture, link);
	struct attempt_slot *slot = &fixture->attempts[fixture->accepted_count++ % MAX_ATTEMPTS];

	detach_slot(slot, pipe_detach_consumer);
	slot->pipe = pipe;
}

static void send_response(struct fixture *fixture, struct pipe *pipe, uint8_t bits)
{
	uint8_t identity = reader_read_u8(&fixture->script);
	struct response response = {
		.kind = (enum response_kind)MIN(bits & 0xf, RESPONSE_CONFIRM),
		.subscriber = { .id.bytes = { identity & 7 }, .name = identity & 8 ? "a" : "b" },
		.confirmation = { .instance = identity >> 4,
				  .state = bits & 0xc0 ? CONFIRMATION_RUNNING : bits >> 4 & 3 },
	};

	response.confirmation.durable_count = reader_read_u8(&fixture->script);
	response.confirmation.irrevocable_count = reader_read_u8(&fixture->script);
	if (pipe)
		pipe_send_response(pipe, &response);
}

static void check_attempt(struct attempt_slot *slot)
{
	struct start_list list;
	struct start_entry entry;

	if (!slot->has_offset && start_list_decode(&slot->pipe->start_list, &list)) {
		slot->offset = list.first_message_index * MESSAGE_SIZE;
		slot->has_offset = true;
		while (start_list_pop_entry(&list, &entry))
			assert(entry.message_index >= list.first_message_index);
	}
	check_source_bytes(slot);
}

static void run_origin_step(struct fixture *fixture, uint8_t step, uint8_t bits)
{
	struct attempt_slot *slot = &fixture->attempts[step % MAX_ATTEMPTS],
			    *source = &fixture->whole;

	switch (step / MAX_ATTEMPTS % 8) {
	case 0:
		write_source_bytes(source, (size_t)bits << (step & 1 ? 6 : 0));
		break;
	case 1:
		if (bits == 0 && source->offset % MESSAGE_SIZE == 0)
			pipe_end(source->pipe, STATUS_NONE);
		pipe_start(source->pipe);
		break;
	case 2:
		detach_slot(slot, pipe_detach_consumer);
		break;
	case 3:
		run_tasks(fixture, bits * SECOND / 8);
		break;
	default:
		send_response(fixture, slot->pipe, bits);
	}
	run_tasks(fixture, 0);
	for (size_t i = 0; i < MAX_ATTEMPTS; i++)
		if (fixture->attempts[i].pipe)
			check_attempt(&fixture->attempts[i]);
}

static void run_origin(struct fixture *fixture)
{
	struct spool *spool = spool_create(nullptr, 0, GIB);
	struct durable_sender sender;

	fixture->link = (struct port){ .can_accept = can_accept_attempt,
				       .accept = accept_attempt,
				       .relay_resume_timeout_ns = TIMEOUT_NS };
	switch_attach_port(&fixture->engine.pipe_switch, &fixture->link);
	durable_sender_init(&sender, &fixture->engine, spool);
	fixture->whole.pipe = pipe_create(&PIPE_INFO, nullptr, nullptr);
	switch_offer_pipe(&fixture->ingress, fixture->whole.pipe);
	run_tasks(fixture, 0);
	while (fixture->script.remaining_bytes > 0) {
		uint8_t step = reader_read_u8(&fixture->script);

		run_origin_step(fixture, step, reader_read_u8(&fixture->script));
	}
	durable_sender_clear(&sender);
	for (size_t i = 0; i < MAX_ATTEMPTS; i++)
		detach_slot(&fixture->attempts[i], pipe_detach_consumer);
	detach_slot(&fixture->whole, pipe_detach_producer);
	switch_detach_port(&fixture->link);
	spool_destroy(spool);
}

static void run_script(const uint8_t *data, size_t size, void (*run_end)(struct fixture *fixture))
{
	struct fixture fixture = { .script = reader_create(data, size) };

	fixture.engine = (struct engine_context){ .scheduler = &fixture.scheduler,
						  .log = &fixture.log,
						  .node.name = "store",
						  .limits = limits_get_defaults(),
						  .memory.max_bytes = 32 * KIB };
	scheduler_init(&fixture.scheduler, SECOND);
	engine_context_init(&fixture.engine);
	switch_attach_port(&fixture.engine.pipe_switch, &fixture.ingress);
	run_end(&fixture);
	switch_detach_port(&fixture.ingress);
	switch_clear(&fixture.engine.pipe_switch);
	assert(fixture.engine.memory.used_bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct slice bytes = slice_copy(data, size);
	struct start_list list;
	struct start_entry entry;

	for (bool is_valid = start_list_decode(&bytes, &list);
	     is_valid && start_list_pop_entry(&list, &entry);)
		assert(reader_get_result(&list.entries) == DECODE_OK);
	slice_release(&bytes);
	run_script(data, size, run_subscriber);
	run_script(data, size, run_origin);
	return 0;
}
