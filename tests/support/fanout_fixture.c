#include "support/fanout_fixture.h"

#include <malloc.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"
#include "fanout/peer.h"
#include "support/test.h"

constexpr uint64_t START_NS = SECOND;
constexpr size_t PATTERN_SIZE = 262'139; /* a prime, so that no misplaced chunk matches */
constexpr uint64_t SLOW_DIVISOR = 10;
/* Approximately when Linux closes a connection whose data is not acknowledged (tcp_retries2). */
constexpr uint64_t TCP_TIMEOUT_NS = 15 * MINUTE;
constexpr uint64_t HEAP_SAMPLE_INTERVAL_NS = 500 * MILLISECOND;

struct fleet_connection {
	LIST_ENTRY(fleet_connection) entry;
	struct sim_connection *sim;
	const struct fleet_host *hosts[2]; /* the first is nullptr for ssh */
};

struct fleet_dialer {
	struct dialer base;
	struct fleet_host *from, *to;
};

static uint64_t get_elapsed_ns(const struct fanout_fixture *fixture)
{
	return fixture->scheduler.now_ns - START_NS;
}

static struct slice share_input(const struct fanout_fixture *fixture, uint64_t offset,
				size_t max_bytes)
{
	size_t index = offset % PATTERN_SIZE;

	return slice_share(&fixture->pattern, index, MIN(max_bytes, PATTERN_SIZE - index));
}

/* The network. */

static struct sim_connection *connect_hosts(struct fleet_host *from, struct fleet_host *to)
{
	struct fanout_fixture *fixture = to->fixture;
	struct fleet_connection *connection = NEW(struct fleet_connection);
	bool is_slow =
		to->fault == FAULT_SLOW_DOWNLINK || (from && from->fault == FAULT_SLOW_UPLINK);
	struct sim_connection_config config = {
		.ends = { { CONNECTION_INITIATOR, .log = &fixture->log },
			  { CONNECTION_RESPONDER, .log = &fixture->log } },
		.delay_ns = fixture->path_delay_ns,
		.rate = fixture->path_rate / (is_slow ? SLOW_DIVISOR : 1),
		.window_bytes = fixture->window_bytes,
		.disconnect_after_bytes = NEVER,
		.full_write_probability = 1,
	};

	*connection =
		(struct fleet_connection){ .sim = sim_connection_create(&fixture->scheduler,
									fixture->random, &config),
					   .hosts = { from, to } };
	LIST_INSERT_HEAD(&fixture->connections, connection, entry);
	fixture->feed_connection_count += from != nullptr;
	return connection->sim;
}

static void disconnect_host(const struct fleet_host *host, enum disconnect_mode mode,
			    bool includes_ssh)
{
	struct fleet_connection *connection;

	LIST_FOREACH (connection, &host->fixture->connections, entry) {
		if ((connection->hosts[0] != host && connection->hosts[1] != host) ||
		    (!connection->hosts[0] && !includes_ssh))
			continue;
		connection->sim->config.disconnect_mode = mode;
		sim_connection_disconnect(connection->sim);
	}
}

static bool is_isolated(const struct fleet_host *host)
{
	return host->fault == FAULT_ONLY_SSH ||
	       (host->fault == FAULT_BLACKHOLE && host->has_fault_occurred);
}

static struct connection *connect_to_host(struct dialer *base, struct id, struct error **error)
{
	const struct fleet_dialer *dialer = CONTAINER_OF(base, struct fleet_dialer, base);
	struct fleet_host *to = dialer->to;

	if (is_isolated(dialer->from) || is_isolated(to) || to->fault == FAULT_PORT_DROPPED)
		return nullptr;
	if (!to->listener || to->fault == FAULT_PORT_REFUSED) {
		*error = error_create(ERROR_SYSTEM, "Connection refused");
		return nullptr;
	}
	struct sim_connection *sim = connect_hosts(dialer->from, to);

	ARRAY_APPEND(to->backlog, to->backlog_count, sim->ends[1].connection);
	task_wake(to->listener);
	return sim->ends[0].connection;
}

static struct fleet_host *get_host(struct agent_system *system)
{
	return CONTAINER_OF(system, struct fleet_host, system);
}

static void destroy_dialer(struct dialer *dialer)
{
	free(dialer);
}

/* A host's port is its index + 1. */
static struct dialer *create_dialer(struct agent_system *system, const struct tcp_address *address,
				    const struct key *key, struct task *)
{
	struct fleet_dialer *dialer = NEW(struct fleet_dialer);
	struct fleet_host *to = &get_host(system)->fixture->hosts[address->port - 1];

	assert_memory_equal(key, &to->listener_key, sizeof(*key));
	*dialer = (struct fleet_dialer){ { to->name, connect_to_host, .destroy = destroy_dialer },
					 get_host(system),
					 to };
	return &dialer->base;
}

static struct error *start_listening(struct agent_system *system, const struct key *key,
				     struct task *owner, struct agent_addresses *addresses)
{
	struct fleet_host *host = get_host(system);

	host->listener = owner;
	host->listener_key = *key;
	addresses->items[addresses->count++].port = (uint16_t)(host - host->fixture->hosts + 1);
	return nullptr;
}

static struct connection *accept_connection(struct agent_system *system)
{
	struct fleet_host *host = get_host(system);

	return host->backlog_count > 0 ? host->backlog[--host->backlog_count] : nullptr;
}

/* Commands. */

static void start_command(struct agent_system *system, struct pipe *input, struct port *)
{
	get_host(system)->input = input;
	pipe_attach_consumer(input, &get_host(system)->command_task);
}

static void kill_command(struct agent_system *system)
{
	get_host(system)->is_killed = true;
	task_wake(&get_host(system)->command_task);
}

static void record_result(struct fleet_host *host, const char *error)
{
	if (host->finish_ns > 0)
		return;
	host->finish_ns = get_elapsed_ns(host->fixture) + 1;
	host->error = error ? text_copy(error) : nullptr;
}

static void end_command(struct fleet_host *host, const char *error)
{
	pipe_send_response(host->input,
			   &(struct response){ .kind = error ? RESPONSE_FAILED : RESPONSE_COMPLETE,
					       .status = error ? 1 : 0,
					       .reason = error });
	if (host->fault == FAULT_NO_AGENT)
		record_result(host, error);
	pipe_detach_consumer(host->input);
	host->input = nullptr;
	task_wake(&host->login_task);
}

static void destroy_agent(struct fleet_host *host)
{
	agent_destroy(host->agent);
	host->agent = nullptr;
	host->listener = nullptr;
	while (host->backlog_count > 0)
		connection_drop(accept_connection(&host->system));
}

static void inject_fault(struct fleet_host *host)
{
	enum fanout_fault fault = host->fault;

	host->has_fault_occurred = true;
	host->fault_ns = host->fixture->scheduler.now_ns;
	task_wake(&host->login_task);
	if (fault == FAULT_CRASH || fault == FAULT_FEED_RESET)
		disconnect_host(host, DISCONNECT_RESET_WITH_LOSS, fault == FAULT_CRASH);
	if (fault == FAULT_BLACKHOLE || fault == FAULT_FEED_BLACKHOLE)
		disconnect_host(host, DISCONNECT_BLACKHOLE, fault == FAULT_BLACKHOLE);
	if (fault == FAULT_CRASH)
		destroy_agent(host);
	if (fault == FAULT_CRASH || fault == FAULT_COMMAND_FAILS)
		end_command(host, "No space left on device");
}

static void check_chunk(const struct fleet_host *host, struct slice data, uint64_t offset)
{
	assert_true(offset + data.size <= host->fixture->input_size);
	while (data.size > 0 && !host->fixture->is_archive_corrupt) {
		struct slice expected = share_input(host->fixture, offset, data.size);

		assert_int_equal(memcmp(data.data, expected.data, expected.size), 0);
		offset += expected.size;
		slice_advance(&data, expected.size);
		slice_release(&expected);
	}
	slice_release(&data);
}

static void read_input(struct fleet_host *host)
{
	struct pipe *pipe = host->input;
	uint64_t rate = host->fault == FAULT_SLOW_COMMAND ? host->fixture->path_rate / SLOW_DIVISOR
							  : host->command_rate;
	uint64_t end_offset = !host->has_fault_occurred || host->fault == FAULT_COMMAND_STALLS
				      ? host->fault_offset
				      : UINT64_MAX;
	struct chunk chunk;

	while (task_poll_deadline(&host->command_task, host->next_read_ns) &&
	       pipe_pop_chunk(
		       pipe, (struct extent){ MIN(end_offset - pipe->dequeued.bytes, 32 * KIB), 1 },
		       &chunk)) {
		if (rate > 0)
			host->next_read_ns =
				host->fixture->scheduler.now_ns + chunk.slice.size * SECOND / rate;
		check_chunk(host, chunk.slice, pipe->dequeued.bytes - chunk.slice.size);
	}
	pipe_mark_consumed(pipe, pipe->dequeued);
}

static void run_command_task(struct task *task)
{
	struct fleet_host *host = CONTAINER_OF(task, struct fleet_host, command_task);
	const struct pipe *pipe = host->input;

	if (!pipe)
		return;
	if (host->is_killed || pipe->state == PIPE_ABORTED) {
		end_command(host, pipe->reason ? pipe->reason : "killed");
		return;
	}
	read_input(host);
	if (pipe_is_drained(pipe)) {
		assert_int_equal(pipe->dequeued.bytes, host->fixture->input_size);
		host->has_seen_eof = true;
		end_command(host, nullptr);
	} else if (pipe->dequeued.bytes == host->fault_offset && !host->has_fault_occurred) {
		task_wake(task);
		inject_fault(host);
	}
}

/* Logins. */

static void init_engine(struct fanout_fixture *fixture, struct engine_context *engine,
			const char *name)
{
	*engine = (struct engine_context){ .scheduler = &fixture->scheduler,
					   .log = &fixture->log,
					   .node = { random_get_id(fixture->random), name },
					   .limits = limits_get_defaults(),
					   .memory.max_bytes = 64 * MIB };
	engine->uuid_seed = random_get_id(fixture->random);
	engine->limits.window_bytes = fixture->window_bytes / 4;
	engine_context_init(engine);
}

static void log_in(struct fleet_host *host)
{
	struct distributor *distributor = host->fixture->distributor;

	host->has_logged_in = true;
	if (host->fault == FAULT_LOGIN_REFUSED || host->fault == FAULT_LOGIN_HANGS) {
		distributor_skip_host(distributor);
		record_result(host, "login failed");
	} else if (host->fault == FAULT_NO_AGENT) {
		start_command(&host->system, distributor_open_copy(distributor), nullptr);
	} else {
		struct fanout_setup setup = distributor_create_setup(distributor);
		struct sim_connection *ssh = connect_hosts(nullptr, host);

		host->ssh = ssh;
		init_engine(host->fixture, &host->engine, host->name);
		host->handle = distributor_add_agent(distributor, host->name, &setup,
						     ssh->ends[0].connection, &host->login_task);
		setup.rate = 0;
		host->agent = agent_create(&host->engine, &host->system, &setup,
					   ssh->ends[1].connection, &host->login_task);
	}
}

static void poll_status(struct fleet_host *host)
{
	struct fanout_host_status status = fanout_host_get_status(host->handle);

	if (status.state != FANOUT_HOST_RUNNING)
		record_result(host, status.error ? status.error->message : nullptr);
	if (status.state != FANOUT_HOST_CLOSED)
		return;
	fanout_host_destroy(host->handle);
	host->handle = nullptr;
}

/* An agent that has all of its input has no timeout: it exits when sshd closes its stdin. */
static void poll_tcp_timeout(struct fleet_host *host)
{
	if (host->fault != FAULT_BLACKHOLE || !host->has_fault_occurred)
		return;
	struct connection *connection = host->ssh->ends[1].connection;

	if (connection && task_poll_deadline(&host->login_task, host->fault_ns + TCP_TIMEOUT_NS))
		connection_set_eof(connection, "peer closed the connection");
}

static void run_login_task(struct task *task)
{
	struct fleet_host *host = CONTAINER_OF(task, struct fleet_host, login_task);
	uint64_t delay_ns = host->fault == FAULT_LOGIN_HANGS
				    ? host->fixture->engine.limits.timeout_ns
				    : host->login_delay_ns;

	if (host->is_done || !task_poll_deadline(task, START_NS + delay_ns))
		return;
	if (!host->has_logged_in)
		log_in(host);
	if (host->handle)
		poll_status(host);
	poll_tcp_timeout(host);
	if (host->agent && agent_is_done(host->agent))
		destroy_agent(host);
	host->is_done = !host->handle && !host->agent && !host->input;
	host->fixture->running_count -= host->is_done;
}

/* The operator's input. The archive only checks that it is asked for what it would have. */

static bool store_in_archive(struct replay_archive *archive, uint64_t offset,
			     const struct slice *data, uint64_t needed_offset)
{
	struct fanout_fixture *fixture = CONTAINER_OF(archive, struct fanout_fixture, archive);

	fixture->archive_start = MAX(fixture->archive_start,
				     offset == fixture->archive_end ? needed_offset : offset);
	fixture->archive_end = offset;
	if (offset + data->size - fixture->archive_start > fixture->archive_bytes)
		return false;
	fixture->archive_end += data->size;
	return true;
}

static struct slice read_from_archive(struct replay_archive *archive, uint64_t offset,
				      size_t max_bytes, struct error **)
{
	const struct fanout_fixture *fixture =
		CONTAINER_OF(archive, struct fanout_fixture, archive);

	assert_true(offset >= fixture->archive_start && offset + max_bytes <= fixture->archive_end);
	return share_input(fixture, offset + fixture->is_archive_corrupt, max_bytes);
}

static void destroy_archive(struct replay_archive *)
{
}

static void run_input_task(struct task *task)
{
	struct fanout_fixture *fixture = CONTAINER_OF(task, struct fanout_fixture, input_task);
	struct pipe *pipe = fixture->input;

	while (pipe->state == PIPE_OPEN && !pipe->is_consumer_detached &&
	       pipe_get_free_space(pipe) > 0) {
		uint64_t offset = pipe->written.bytes;
		size_t size = MIN(fixture->window_bytes / 4, fixture->input_size - offset);

		if (offset >= fixture->input_error_offset)
			pipe_abort(pipe, "cannot read stdin");
		else if (size == 0)
			pipe_end(pipe, STATUS_NONE);
		else
			pipe_write_chunk(pipe, (struct chunk){ .slice = share_input(fixture, offset,
										    size) });
	}
}

static void write_log_line(struct log *log, const char *line)
{
	printf("%8.3f %s\n",
	       (double)get_elapsed_ns(CONTAINER_OF(log, struct fanout_fixture, log)) / SECOND,
	       line);
}

void fanout_fixture_init(struct fanout_fixture *fixture, struct random *random, size_t host_count,
			 uint64_t input_size)
{
	*fixture = (struct fanout_fixture){
		.hosts = memory_allocate_zeroed(host_count, sizeof(struct fleet_host)),
		.window_bytes = 128 * KIB,
		.path_rate = 400 * KIB,
		.path_delay_ns = 200 * MICROSECOND,
		.archive_bytes = UINT64_MAX,
		.input_error_offset = NEVER,
		.random = random,
		.log = { LOG_LEVEL_EVENT, getenv("VPIPE_SEED") ? write_log_line : nullptr },
		.pattern = slice_allocate(PATTERN_SIZE),
		.input_size = input_size,
		.archive = { store_in_archive, read_from_archive, .destroy = destroy_archive },
		.host_count = host_count,
		.running_count = host_count,
	};
	scheduler_init(&fixture->scheduler, START_NS);
	random_fill_bytes(random, fixture->pattern.data, PATTERN_SIZE);
	memset(fixture->pattern.data, 'x', PATTERN_SIZE / 8);
	for (size_t i = 0; i < host_count; i++) {
		struct fleet_host *host = &fixture->hosts[i];

		*host = (struct fleet_host){ .fault_offset = UINT64_MAX,
					     .login_delay_ns = i * 10 * MILLISECOND,
					     .fixture = fixture,
					     .system = { start_listening, accept_connection,
							 create_dialer, start_command,
							 kill_command } };
		snprintf(host->name, sizeof(host->name), "host%hu", (unsigned short)i);
		task_init(&host->login_task, &fixture->scheduler, run_login_task);
		task_init(&host->command_task, &fixture->scheduler, run_command_task);
	}
}

static void start_operator(struct fanout_fixture *fixture)
{
	struct distributor_config config = { .engine = &fixture->engine,
					     .archive = &fixture->archive,
					     .host_count = fixture->host_count,
					     .memory_bytes = 4 * fixture->window_bytes,
					     .window_bytes = fixture->window_bytes,
					     .compression_level = fixture->compression_level };

	random_fill_bytes(fixture->random, config.secret.bytes, KEY_SIZE);
	init_engine(fixture, &fixture->engine, "operator");
	fixture->engine.rate_limiter.rate = fixture->operator_rate;
	struct pipe_info info = fanout_peer_describe_pipe(&fixture->engine, "stdin");

	task_init(&fixture->input_task, &fixture->scheduler, run_input_task);
	fixture->input = pipe_create(&info, &fixture->input_task, nullptr);
	fixture->distributor = distributor_create(&config, fixture->input);
	scheduler_run_tasks(&fixture->scheduler, START_NS);
}

/* It is 0 under a sanitizer, which replaces the allocator. */
static uint64_t get_heap_bytes()
{
	struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

void fanout_fixture_run(struct fanout_fixture *fixture)
{
	struct scheduler *scheduler = &fixture->scheduler;
	uint64_t initial_heap_bytes = get_heap_bytes(), sample_ns = START_NS;
	const struct fleet_connection *connection;

	start_operator(fixture);
	for (size_t i = 0; i < fixture->host_count; i++)
		task_wake(&fixture->hosts[i].login_task);
	while (fixture->running_count > 0) {
		uint64_t next_ns = MAX(scheduler_get_deadline(scheduler), scheduler->now_ns);

		if (next_ns > HOUR)
			fail_msg("%zu hosts never finish", fixture->running_count);
		scheduler_run_tasks(scheduler, next_ns);
		if (next_ns < sample_ns)
			continue;
		sample_ns = next_ns + HEAP_SAMPLE_INTERVAL_NS;
		fixture->peak_heap_bytes =
			MAX(fixture->peak_heap_bytes + initial_heap_bytes, get_heap_bytes()) -
			initial_heap_bytes;
	}
	LIST_FOREACH (connection, &fixture->connections, entry)
		if (!connection->hosts[0])
			fixture->operator_bytes += connection->sim->transmitted_bytes;
}

void fanout_fixture_check_results(const struct fanout_fixture *fixture)
{
	static const char *const causes[FAULT_COUNT] = {
		[FAULT_LOGIN_REFUSED] = "login failed",
		[FAULT_LOGIN_HANGS] = "login failed",
		[FAULT_CRASH] = "the connection to the agent was lost",
		[FAULT_BLACKHOLE] = "read from peer timed out",
		[FAULT_COMMAND_FAILS] = "No space left on device",
		[FAULT_COMMAND_STALLS] = "the command read no input for 30s",
	};

	for (size_t i = 0; i < fixture->host_count; i++) {
		const struct fleet_host *host = &fixture->hosts[i];
		const char *cause = causes[host->fault];

		if (cause ? !host->error || !strstr(host->error, cause)
			  : host->error || !host->has_seen_eof)
			fail_msg("%s, with fault %d: %s", host->name, host->fault,
				 host->error ? host->error : "no error");
	}
}

uint64_t fanout_fixture_get_healthy_finish_ns(const struct fanout_fixture *fixture)
{
	uint64_t finish_ns = 0;

	for (size_t i = 0; i < fixture->host_count; i++)
		if (fixture->hosts[i].fault == FAULT_NONE)
			finish_ns = MAX(finish_ns, fixture->hosts[i].finish_ns);
	return finish_ns;
}

void fanout_fixture_clear(struct fanout_fixture *fixture)
{
	struct fleet_connection *connection, *next;

	distributor_destroy(fixture->distributor);
	pipe_detach_producer(fixture->input);
	LIST_FOREACH_SAFE (connection, &fixture->connections, entry, next) {
		sim_connection_destroy(connection->sim);
		free(connection);
	}
	task_cancel(&fixture->input_task);
	for (size_t i = 0; i < fixture->host_count; i++) {
		task_cancel(&fixture->hosts[i].login_task);
		task_cancel(&fixture->hosts[i].command_task);
	}
	for (size_t i = 0; i < fixture->host_count; i++) {
		free(fixture->hosts[i].error);
		free(fixture->hosts[i].backlog);
	}
	free(fixture->hosts);
	slice_release(&fixture->pattern);
}
