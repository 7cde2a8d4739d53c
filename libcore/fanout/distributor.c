#include "fanout/distributor.h"

#include <endian.h>

#include "base/memory.h"
#include "base/units.h"
#include "fanout/host_session.h"
#include "fanout/stall_timer.h"

/* An input this short is sent through ssh sooner than the hosts could link to each other. */
constexpr uint64_t MAX_DIRECT_HOST_BYTES = 16 * KIB;
constexpr uint64_t MAX_DIRECT_TOTAL_BYTES = 2 * MIB;
/* The interval grows with the fleet, so that the operator handles a bounded rate of reports. */
constexpr uint64_t MIN_REPORT_INTERVAL_NS = 100 * MILLISECOND;
constexpr uint64_t REPORT_INTERVAL_PER_HOST_NS = 500 * MICROSECOND;
constexpr uint64_t MIN_PERIOD_NS = SECOND;
constexpr uint64_t REPORTS_PER_PERIOD = 4;
constexpr size_t MIN_CHUNK_SIZE = 32 * KIB;

/* The input for a host that has no agent. */
struct input_copy {
	LIST_ENTRY(input_copy) entry;
	struct task task;
	struct distribution *distribution;
	struct replay_reader reader;
	struct stall_timer stall_timer;
};

struct distributor {
	struct distributor_config config;
	struct distribution distribution;
	struct task task;
	struct pipe *input; /* nullptr once it is drained */
	LIST_HEAD(, fanout_host) hosts;
	LIST_HEAD(, input_copy) copies;
	uint64_t setup_count;
	bool has_placed_all;
};

static void wake_hosts(struct distributor *distributor)
{
	struct fanout_host *host;

	LIST_FOREACH (host, &distributor->hosts, entry)
		task_wake(&host->task);
}

static void close_input(struct distributor *distributor)
{
	if (pipe_is_drained(distributor->input))
		fanout_peer_finish_pipe(distributor->config.engine, distributor->input);
	else
		pipe_detach_consumer(distributor->input);
	distributor->input = nullptr;
}

void distributor_abort(struct distributor *distributor, const char *reason)
{
	struct distribution *distribution = &distributor->distribution;
	struct input_copy *copy;

	if (distribution->abort_reason)
		return;
	distribution->abort_reason = text_copy(reason);
	replay_buffer_abort(&distribution->buffer, reason);
	if (distributor->input)
		close_input(distributor);
	wake_hosts(distributor);
	LIST_FOREACH (copy, &distributor->copies, entry)
		task_wake(&copy->task);
}

/* The offsets of the readers that are open. */
struct reader_span {
	uint64_t min_offset, max_offset;
};

static void extend_span(struct reader_span *span, const struct replay_reader *reader)
{
	if (!reader->buffer)
		return;
	span->min_offset = MIN(span->min_offset, replay_reader_get_offset(reader));
	span->max_offset = MAX(span->max_offset, replay_reader_get_offset(reader));
}

static struct reader_span get_reader_span(const struct distributor *distributor)
{
	struct reader_span span = { .min_offset = UINT64_MAX };
	const struct fanout_host *host;
	const struct input_copy *copy;

	LIST_FOREACH (host, &distributor->hosts, entry)
		extend_span(&span, &host->reader);
	LIST_FOREACH (copy, &distributor->copies, entry)
		extend_span(&span, &copy->reader);
	return span;
}

/* Reads two windows beyond the leading reader, as far as the data behind it can be retained. */
static void read_input(struct distributor *distributor)
{
	struct distribution *distribution = &distributor->distribution;
	struct replay_buffer *buffer = &distribution->buffer;
	struct pipe *input = distributor->input;
	struct reader_span span = get_reader_span(distributor);
	uint64_t needed_offset =
		distribution->unplaced_count > 0
			? 0
			: MIN(span.min_offset, chain_get_needed_offset(&distribution->planner));
	uint64_t limit = span.max_offset + 2 * distributor->config.window_bytes;
	struct chunk chunk;

	replay_buffer_evict(buffer, needed_offset);
	while (buffer->end_offset < limit && !replay_buffer_is_over_capacity(buffer) &&
	       pipe_pop_chunk(input, EXTENT_UNLIMITED, &chunk)) {
		replay_buffer_append(buffer, chunk.slice);
		replay_buffer_evict(buffer, needed_offset);
	}
	pipe_mark_consumed(input, input->dequeued);
	distribution->planner.read_bytes = buffer->end_offset;
}

static void handle_input_end(struct distributor *distributor)
{
	close_input(distributor);
	replay_buffer_end(&distributor->distribution.buffer);
	chain_end_input(&distributor->distribution.planner);
	wake_hosts(distributor);
}

static void run_distributor_task(struct task *task)
{
	struct distributor *distributor = CONTAINER_OF(task, struct distributor, task);
	struct pipe *input = distributor->input;

	if (distributor->distribution.unplaced_count == 0 && !distributor->has_placed_all) {
		distributor->has_placed_all = true;
		wake_hosts(distributor);
	}
	if (!input)
		return;
	if (input->state == PIPE_ABORTED) {
		distributor_abort(distributor, input->reason);
		return;
	}
	if (input->queue.size > 0)
		read_input(distributor);
	if (pipe_is_drained(input))
		handle_input_end(distributor);
}

static uint64_t get_report_interval_ns(const struct distributor_config *config)
{
	return MAX(MIN_REPORT_INTERVAL_NS, config->host_count * REPORT_INTERVAL_PER_HOST_NS);
}

/*
 * Each host forwards only whole chunks, so a chain lags by one for each host. Long chunks cost a
 * quarter less CPU time; they are halved until those of all hosts together fit two windows.
 */
static size_t get_chunk_size(const struct distributor_config *config)
{
	size_t size = PIPE_CHUNK_SIZE;

	while (size > MIN_CHUNK_SIZE && size * config->host_count > 2 * config->window_bytes)
		size /= 2;
	return size;
}

struct distributor *distributor_create(const struct distributor_config *config, struct pipe *input)
{
	struct distributor *distributor = NEW(struct distributor);
	struct distribution *distribution = &distributor->distribution;
	struct engine_context *engine = config->engine;

	*distributor = (struct distributor){ .config = *config, .input = input };
	task_init(&distributor->task, engine->scheduler, run_distributor_task);
	*distribution = (struct distribution){
		.engine = engine,
		.buffer = { config->memory_bytes, get_chunk_size(config), config->archive,
			    .owner = &distributor->task },
		.planner = { .log = engine->log,
			     .window_bytes = config->window_bytes,
			     .period_ns = MAX(MIN_PERIOD_NS,
					      REPORTS_PER_PERIOD * get_report_interval_ns(config)),
			     .should_probe_head = engine->rate_limiter.rate == 0,
			     .expected_size = input->info->size },
		.unplaced_count = config->host_count,
		.compression_level = config->compression_level,
		.task = &distributor->task,
	};
	replay_buffer_init(&distribution->buffer);
	chain_init(&distribution->planner, engine->scheduler);
	pipe_attach_consumer(input, &distributor->task);
	pipe_start(input);
	return distributor;
}

static void destroy_copy(struct input_copy *copy, const char *reason)
{
	replay_reader_close(&copy->reader, reason);
	LIST_REMOVE(copy, entry);
	task_cancel(&copy->task);
	free(copy);
}

void distributor_destroy(struct distributor *distributor)
{
	struct input_copy *copy, *next;

	LIST_FOREACH_SAFE (copy, &distributor->copies, entry, next)
		destroy_copy(copy, "the operator's process is exiting");
	if (distributor->input)
		close_input(distributor);
	chain_clear(&distributor->distribution.planner);
	replay_buffer_clear(&distributor->distribution.buffer);
	task_cancel(&distributor->task);
	free(distributor->distribution.abort_reason);
	explicit_bzero(distributor, sizeof(*distributor));
	free(distributor);
}

static bool needs_chain(const struct distributor *distributor)
{
	const struct replay_buffer *buffer = &distributor->distribution.buffer;
	size_t host_count = distributor->config.host_count;

	return host_count > 1 && (buffer->state == PIPE_OPEN ||
				  buffer->end_offset > MAX(MAX_DIRECT_HOST_BYTES,
							   MAX_DIRECT_TOTAL_BYTES / host_count));
}

struct fanout_setup distributor_create_setup(struct distributor *distributor)
{
	const struct distributor_config *config = &distributor->config;
	uint64_t salt = htobe64(distributor->setup_count++);

	return (struct fanout_setup){
		.secret = key_derive(&config->secret, "vpipe fanout host", (uint8_t *)&salt,
				     sizeof(salt)),
		.timeout_ns = config->engine->limits.timeout_ns,
		.rate = config->engine->rate_limiter.rate,
		.window_bytes = config->window_bytes,
		.report_interval_ns = get_report_interval_ns(config),
		.compression_level = config->compression_level,
		.should_listen = needs_chain(distributor),
	};
}

struct fanout_host *distributor_add_agent(struct distributor *distributor, const char *name,
					  const struct fanout_setup *setup,
					  struct connection *connection, struct task *owner)
{
	struct fanout_host *host =
		host_session_create(&distributor->distribution, name, setup, connection, owner);

	LIST_INSERT_HEAD(&distributor->hosts, host, entry);
	return host;
}

static void run_copy_task(struct task *task)
{
	struct input_copy *copy = CONTAINER_OF(task, struct input_copy, task);
	const struct distribution *distribution = copy->distribution;
	const struct pipe *pipe = copy->reader.pipe;
	struct error *error =
		stall_timer_poll(&copy->stall_timer, task, &distribution->engine->limits,
				 pipe->queue.size > 0 && !pipe->is_blocked, pipe->dequeued.bytes);

	if (error || distribution->abort_reason)
		destroy_copy(copy, error ? error->message : distribution->abort_reason);
	else if (pipe->is_consumer_detached || pipe->state == PIPE_ABORTED)
		destroy_copy(copy, "the host needs no more input");
	free(error);
}

struct pipe *distributor_open_copy(struct distributor *distributor)
{
	struct distribution *distribution = &distributor->distribution;
	struct engine_context *engine = distribution->engine;
	struct pipe_info info = fanout_peer_describe_pipe(engine, INPUT_PIPE_NAME);
	struct input_copy *copy = NEW(struct input_copy);

	copy->distribution = distribution;
	task_init(&copy->task, engine->scheduler, run_copy_task);
	replay_reader_open(&copy->reader, &distribution->buffer, &info, 0, &engine->rate_limiter,
			   &copy->task);
	replay_reader_enable_verification(&copy->reader);
	LIST_INSERT_HEAD(&distributor->copies, copy, entry);
	distributor_skip_host(distributor);
	return copy->reader.pipe;
}

void distributor_skip_host(struct distributor *distributor)
{
	distributor->distribution.unplaced_count--;
	task_wake(&distributor->task);
}
