#include "support/group_fixture.h"

#include <string.h>

#include "base/memory.h"
#include "support/test.h"

constexpr size_t READ_SIZE = 64 * KIB;
constexpr uint64_t READS_PER_SECOND = 100;

void group_source_start(struct sim_source *source, struct lan_member *member)
{
	source->random = member->lan->random;
	source->info.uuid = random_get_id(source->random);
	source->read_size =
		source->rate ? MIN(source->rate / READS_PER_SECOND + 1, READ_SIZE) : READ_SIZE;
	sim_source_start(source, &member->engine, &member->source_port);
	switch_offer_pipe(&member->source_port, source->pipe);
}

/* Responds for the subscribers other than the member itself. */
static void send_relayed_responses(const struct group_sink *sink, enum response_kind kind)
{
	struct response response = { .kind = kind,
				     .subscriber = sink->member->engine.node,
				     .status = STATUS_NONE,
				     .reason = sink->error };

	for (unsigned i = 1; i < sink->subscriber_count; i++) {
		memcpy(response.subscriber.id.bytes, &i, sizeof(i));
		pipe_send_response(sink->pipe, &response);
	}
}

static void handle_result(struct sim_sink *output)
{
	struct group_sink *sink = CONTAINER_OF(output, struct group_sink, output);

	sink->is_complete = output->state == SIM_SINK_COMPLETE;
	if (sink->is_complete)
		sink->first_offset = output->payload->message_offsets[output->min_first_index];
	else
		sink->error = text_copy(output->error ? output->error->message : "withdrawn");
	send_relayed_responses(sink, sink->is_complete ? RESPONSE_COMPLETE : RESPONSE_FAILED);
	sink->pipe = nullptr;
}

static bool is_subscribed(struct port *port, const struct pipe_info *info)
{
	const struct group_sink *sink = CONTAINER_OF(port, struct group_sink, port);

	/* A live pipe that has failed may be joined again; a complete one must never be. */
	return strcmp(info->name, sink->source->info.name) == 0 && !sink->error &&
	       !(sink->pipe && sink->pipe->state == PIPE_ABORTED);
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct group_sink *sink = CONTAINER_OF(port, struct group_sink, port);

	assert_int_equal(sink->offer_count++, 0);
	sink->pipe = pipe;
	send_relayed_responses(sink, RESPONSE_JOIN);
	sim_sink_accept_pipe(&sink->output, pipe);
}

void group_sink_start(struct group_sink *sink, struct lan_member *member)
{
	sink->member = member;
	sink->port = (struct port){ .can_accept = is_subscribed, .accept = accept_pipe };
	sink->output = (struct sim_sink){ .deliveries = &member->deliveries,
					  .payload = &sink->source->payload,
					  .config = &sink->config,
					  .random = member->lan->random,
					  .handle_result = handle_result };
	switch_attach_port(&member->engine.pipe_switch, &sink->port);
}

void group_sink_clear(struct group_sink *sink)
{
	sim_sink_clear(&sink->output);
	switch_detach_port(&sink->port);
	free(sink->error);
}

void group_fixture_init(struct group_fixture *fixture, struct random *random, size_t size)
{
	*fixture = (struct group_fixture){
		.source = { .info.name = "data", .size = size, .max_message_size = 2000 }
	};
	lan_init(&fixture->lan, random);
}

struct group_sink *group_fixture_add_sink(struct group_fixture *fixture)
{
	struct group_sink *sink = NEW(struct group_sink);

	sink->source = &fixture->source;
	group_sink_start(sink, lan_add_member(&fixture->lan));
	ARRAY_APPEND(fixture->sinks, fixture->sink_count, sink);
	return sink;
}

void group_fixture_expect_sinks(struct group_fixture *fixture, uint32_t count)
{
	fixture->source.info.expected_count = count;
	while (fixture->sink_count < count)
		group_fixture_add_sink(fixture);
}

void group_fixture_start_sender(struct group_fixture *fixture)
{
	fixture->sender = lan_add_member(&fixture->lan);
	group_source_start(&fixture->source, fixture->sender);
}

uint64_t group_fixture_run_until_done(struct group_fixture *fixture)
{
	uint64_t duration_ns = lan_run_until(&fixture->lan, HOUR, &fixture->source.is_done);

	assert_true(fixture->source.is_done);
	fixture->counters = *group_get_counters(fixture->sender->group);
	lan_stop_member(fixture->sender);
	lan_run_until(&fixture->lan, MINUTE, nullptr);
	return duration_ns;
}

uint64_t group_fixture_run_until_success(struct group_fixture *fixture)
{
	uint64_t duration_ns = group_fixture_run_until_done(fixture);

	assert_string_equal(sim_source_get_error(&fixture->source), "");
	for (size_t i = 0; i < fixture->sink_count; i++) {
		const struct group_sink *sink = fixture->sinks[i];

		assert_string_equal(sink->error ? sink->error : "", "");
		assert_true(sink->is_complete);
		assert_true(group_is_idle(sink->member->group));
		assert_int_equal(sink->member->engine.memory.used_bytes, 0);
	}
	return duration_ns;
}

void group_fixture_clear(struct group_fixture *fixture)
{
	sim_source_clear(&fixture->source);
	for (size_t i = 0; i < fixture->sink_count; i++) {
		group_sink_clear(fixture->sinks[i]);
		free(fixture->sinks[i]);
	}
	free(fixture->sinks);
	lan_clear(&fixture->lan);
}
