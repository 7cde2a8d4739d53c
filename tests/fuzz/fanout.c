/*
 * Fuzzes what the operator and an agent of vpipe-fanout tell each other. Scripted agents report to
 * a real distributor, and a scripted operator gives orders and feeds to a real agent. The input is
 * a sequence of steps: a target (1), a delay in units of 20 ms (1), and a control message.
 */
#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "fanout/agent.h"
#include "fanout/distributor.h"
#include "fanout/peer.h"
#include "support/fuzz.h"
#include "support/sim_connection.h"
#include "support/test_scheduler.h"

constexpr size_t AGENT_COUNT = 3;
constexpr size_t OPERATOR = AGENT_COUNT; /* the index of the scripted operator */
constexpr size_t INPUT_SIZE = 200;
constexpr uint64_t WINDOW_BYTES = 32;
constexpr size_t MAX_STEP_COUNT = 64;

struct harness {
	struct scheduler scheduler;
	struct task task; /* the owner of everything */
	struct log log;
	struct random random;
	struct engine_context engine;
	struct sim_connection *connections[AGENT_COUNT + 1];
	struct fanout_peer scripts[AGENT_COUNT + 1];
	struct distributor *distributor;
	struct fanout_host *hosts[AGENT_COUNT];
	struct agent_system system;
	struct agent *agent;
	struct pipe *command_input;
	uint64_t checksum; /* of the input, which is all zeroes */
	bool has_sent_checksum;
};

static void check_round_trip(const struct control_message *message)
{
	uint8_t first[MAX_CONTROL_MESSAGE_SIZE], second[MAX_CONTROL_MESSAGE_SIZE];
	struct writer writer = writer_create(first, sizeof(first));
	struct writer copy_writer = writer_create(second, sizeof(second));
	struct control_message copy;

	control_encode_message(&writer, message);
	struct reader reader = reader_create(first, writer.size);

	assert(!writer.has_overflowed && control_decode_message(&reader, &copy) == DECODE_OK);
	control_encode_message(&copy_writer, &copy);
	assert(copy_writer.size == writer.size && memcmp(first, second, writer.size) == 0);
}

static void check_setup_and_name(const uint8_t *data, size_t size)
{
	uint8_t record[FANOUT_SETUP_SIZE];
	struct writer writer = writer_create(record, sizeof(record));
	struct reader reader = reader_create(data, size);
	char *name = text_copy_prefix((const char *)data, size);
	struct fanout_setup setup;
	struct feed_id feed, copy;

	if (control_decode_setup(&reader, &setup) == DECODE_OK) {
		control_encode_setup(&writer, &setup);
		assert(writer.size == sizeof(record) && memcmp(record, data, writer.size) == 0);
	}
	if (control_parse_feed_name(name, &feed))
		assert(control_parse_feed_name(control_format_feed_name(feed).text, &copy) &&
		       copy.generation == feed.generation && copy.offset == feed.offset);
	free(name);
}

/* The real agent's host. */

static struct connection *refuse_connection(struct dialer *, struct id, struct error **error)
{
	*error = error_create(ERROR_SYSTEM, "refused");
	return nullptr;
}

static void destroy_dialer(struct dialer *dialer)
{
	free(dialer);
}

static struct dialer *create_dialer(struct agent_system *, const struct tcp_address *address,
				    const struct key *, struct task *)
{
	struct dialer *dialer = NEW(struct dialer);

	assert(address->port != 0);
	*dialer = (struct dialer){ "host", refuse_connection, .destroy = destroy_dialer };
	return dialer;
}

static void start_command(struct agent_system *system, struct pipe *input, struct port *)
{
	struct harness *harness = CONTAINER_OF(system, struct harness, system);

	harness->command_input = input;
	pipe_attach_consumer(input, &harness->task);
}

static void kill_command(struct agent_system *system)
{
	struct harness *harness = CONTAINER_OF(system, struct harness, system);

	if (harness->command_input)
		pipe_reject(harness->command_input, "killed");
	harness->command_input = nullptr;
}

static void run_command(struct harness *harness)
{
	struct pipe *pipe = harness->command_input;

	for (struct chunk chunk; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);)
		slice_release(&chunk.slice);
	pipe_mark_consumed(pipe, pipe->dequeued);
	assert(pipe->state != PIPE_ENDED ||
	       (harness->has_sent_checksum && pipe->dequeued.bytes == INPUT_SIZE));
}

static void run_harness_task(struct task *task)
{
	struct harness *harness = CONTAINER_OF(task, struct harness, task);

	if (harness->command_input)
		run_command(harness);
	for (size_t i = 0; i < AGENT_COUNT; i++) {
		struct fanout_host_status status = fanout_host_get_status(harness->hosts[i]);

		assert(status.consumed_bytes <= INPUT_SIZE);
		assert(status.state == FANOUT_HOST_RUNNING || status.error ||
		       (status.consumed_bytes == INPUT_SIZE && status.exit_status == 0));
	}
}

/* The scripted side reads nothing, and keeps its pipes until the link closes. */
static void accept_scripted_pipe(struct fanout_peer *peer, struct pipe *pipe)
{
	if (pipe->info->kind == PIPE_FRAMED)
		fanout_peer_attach_control(peer, pipe);
	else
		pipe_detach_consumer(pipe);
}

/* Returns a pipe that has ended after the input from `offset` on. It has no producer. */
static struct pipe *create_input(struct harness *harness, const char *name, uint64_t offset)
{
	struct pipe_info info = fanout_peer_describe_pipe(&harness->engine, name);
	struct pipe *pipe = pipe_create(&info, nullptr, nullptr);

	pipe_start(pipe);
	if (offset < INPUT_SIZE)
		pipe_write_chunk(pipe, (struct chunk){ .slice = slice_allocate_zeroed(INPUT_SIZE -
										      offset) });
	pipe_end(pipe, STATUS_NONE);
	pipe_detach_producer(pipe);
	return pipe;
}

static void start_harness(struct harness *harness)
{
	struct engine_context *engine = &harness->engine;
	struct distributor_config config = { engine, .host_count = AGENT_COUNT,
					     .memory_bytes = INPUT_SIZE,
					     .window_bytes = WINDOW_BYTES };
	struct sim_connection_config connection_config = {
		.ends = { { CONNECTION_INITIATOR, .log = &harness->log },
			  { CONNECTION_RESPONDER, .log = &harness->log } },
		.disconnect_after_bytes = NEVER,
		.full_write_probability = 1,
	};

	harness->checksum = checksum_update64(0, (uint8_t[INPUT_SIZE]){}, INPUT_SIZE);
	scheduler_init(&harness->scheduler, SECOND);
	task_init(&harness->task, &harness->scheduler, run_harness_task);
	*engine =
		(struct engine_context){ &harness->scheduler, &harness->log,
					 .node = { { { 1 } }, "node" },
					 .limits = limits_get_defaults(), .memory.max_bytes = MIB };
	engine_context_init(engine);
	harness->distributor = distributor_create(&config, create_input(harness, "stdin", 0));
	for (size_t i = 0; i <= AGENT_COUNT; i++) {
		struct fanout_setup setup = distributor_create_setup(harness->distributor);
		struct sim_connection *sim = harness->connections[i] = sim_connection_create(
			&harness->scheduler, &harness->random, &connection_config);
		struct connection *initiator = sim->ends[0].connection;
		struct connection *responder = sim->ends[1].connection;

		setup.should_listen = false;
		harness->scripts[i].accept_pipe = accept_scripted_pipe;
		fanout_peer_open(&harness->scripts[i], engine,
				 i == OPERATOR ? initiator : responder, "script", &harness->task);
		if (i == OPERATOR)
			harness->agent = agent_create(engine, &harness->system, &setup, responder,
						      &harness->task);
		else
			harness->hosts[i] = distributor_add_agent(
				harness->distributor, "host", &setup, initiator, &harness->task);
	}
	test_scheduler_run_for(&harness->scheduler, 0);
	for (size_t i = 0; i <= AGENT_COUNT; i++)
		fanout_peer_open_control(&harness->scripts[i],
					 i == OPERATOR ? ORDER_PIPE_NAME : REPORT_PIPE_NAME);
}

static void stop_harness(struct harness *harness)
{
	agent_destroy(harness->agent);
	for (size_t i = 0; i < AGENT_COUNT; i++)
		fanout_host_destroy(harness->hosts[i]);
	distributor_destroy(harness->distributor);
	for (size_t i = 0; i <= AGENT_COUNT; i++) {
		fanout_peer_close(&harness->scripts[i]);
		sim_connection_destroy(harness->connections[i]);
	}
	task_cancel(&harness->task);
	assert(scheduler_get_deadline(&harness->scheduler) == NEVER);
}

/* Bit 2 of `target` sends a FEED's data in its place, and corrects the checksum of an INPUT_END. */
static void run_step(struct harness *harness, uint8_t target, struct control_message *message)
{
	struct fanout_peer *script = &harness->scripts[target & 3];

	if ((target & 4) && message->type == CONTROL_INPUT_END)
		message->input_checksum = harness->checksum;
	harness->has_sent_checksum |= message->input_checksum == harness->checksum;
	if ((target & 4) && message->type == CONTROL_FEED)
		switch_offer_pipe(&script->port,
				  create_input(harness,
					       control_format_feed_name(message->feed).text,
					       message->feed.offset));
	else if (target & 8)
		fanout_peer_end_control(script, message->reason[0] ? message->reason : nullptr);
	else
		fanout_peer_send_message(script, message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct harness harness = {
		.system = { .create_dialer = create_dialer, start_command, kill_command }
	};
	struct reader reader = reader_create(data, size);

	check_setup_and_name(data, size);
	start_harness(&harness);
	for (size_t i = 0; i < MAX_STEP_COUNT; i++) {
		uint8_t target = reader_read_u8(&reader);
		uint64_t delay_ns = reader_read_u8(&reader) * 20 * MILLISECOND;
		struct control_message message;

		if (control_decode_message(&reader, &message) != DECODE_OK)
			break;
		check_round_trip(&message);
		run_step(&harness, target, &message);
		test_scheduler_run_for(&harness.scheduler, delay_ns);
	}
	stop_harness(&harness);
	return 0;
}
