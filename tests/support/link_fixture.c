#include "support/link_fixture.h"

#include "base/memory.h"
#include "support/test.h"

constexpr size_t MAX_MESSAGE_SIZE = 40000;

static void sample_latency(struct sim_source *source)
{
	struct link_transfer *transfer = CONTAINER_OF(source, struct link_transfer, source);

	if (source->offset > 0 && transfer->sink.offset == source->offset) {
		transfer->total_latency_ns += transfer->sink.write_ns - source->read_ns;
		transfer->latency_sample_count++;
	}
}

void link_transfer_start(struct link_transfer *transfer, struct engine_context *engine,
			 struct port *port, struct random *random, size_t size)
{
	struct sim_source *source = &transfer->source;

	source->random = random;
	source->size = size;
	source->max_message_size = MAX_MESSAGE_SIZE;
	source->has_jitter = true;
	source->observe_read = sample_latency;
	transfer->sink = (struct sim_sink){ .payload = &source->payload,
					    .config = &transfer->sink_config,
					    .random = random };
	sim_source_start(source, engine, port);
	switch_offer_pipe(port, source->pipe);
}

void link_transfer_attach_sink(struct link_transfer *transfer, struct delivery_set *deliveries,
			       struct pipe *pipe)
{
	struct sim_sink *sink = &transfer->sink;
	uint64_t first_index = 0;

	sim_sink_kill(sink);
	/* The sender must redeliver from the first message that was not confirmed as durable. */
	if (transfer->has_written || sink->offset > 0) {
		assert_int_not_equal(pipe->info->kind, PIPE_BYTES);
		transfer->has_written = true;
		transfer->durable_count =
			MAX(transfer->durable_count, sink->min_first_index + sink->durable_count);
		first_index = transfer->source.pipe->durable_message_count;
		assert_true(first_index <= transfer->durable_count);
		assert_int_equal(pipe->history, first_index > 0 ? PIPE_HISTORY_CONFIRMED
								: PIPE_HISTORY_UNCONFIRMED);
	}
	sink->deliveries = deliveries;
	sim_sink_accept_pipe(sink, pipe);
	sink->min_first_index = sink->max_first_index = first_index;
}

void link_transfer_crash_sink(struct link_transfer *transfer)
{
	if (transfer->sink.state == SIM_SINK_ACTIVE)
		transfer->volatile_count +=
			transfer->sink.message_count - transfer->sink.durable_count;
	sim_sink_kill(&transfer->sink);
}

void link_transfer_clear(struct link_transfer *transfer)
{
	sim_sink_clear(&transfer->sink);
	sim_source_clear(&transfer->source);
}
