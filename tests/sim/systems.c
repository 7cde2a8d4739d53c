/*
 * Whole systems of senders, relays, groups and receivers under random faults. The invariants, and
 * where each is checked:
 *
 *   1. a program that exits 0 has everything, durably   support/sim_transfer.c, support/sim_batch.c
 *   2. a complete pipe is identical to its source       support/sim_sink.c
 *   3. no data reaches one process twice                support/sim_sink.c, support/sim_transfer.c
 *   4. a receiver reports every pipe that it lacks      support/sim_batch.c
 *   5. every pipe ends, the relays reconnect, and every program exits on SIGTERM
 *   6. memory stays within its budget
 */
#include <inttypes.h>

#include "base/memory.h"
#include "route/forwarded_pipe.h"
#include "support/sim_batch.h"
#include "support/test.h"
#include "support/topology.h"

constexpr size_t MAX_RELAY_COUNT = 5;
constexpr unsigned MAX_SEGMENT_COUNT = 2;
constexpr size_t STEP_COUNT = 40;
constexpr uint64_t SEED_COUNT = 300;
constexpr uint64_t BLOCKS_PER_CACHE = 8;

struct system_fixture {
	struct sim_transfer_set transfers;
	struct host *relays[MAX_RELAY_COUNT];
	size_t relay_count;
	unsigned segment_count;
};

struct fault_type {
	const char *name;
	void (*inject)(struct host *host);
};

static struct random *get_random(const struct host *host)
{
	return host->network->random;
}

static uint64_t get_timeout_ns(const struct host *host)
{
	return host->network->limits.timeout_ns;
}

static enum disconnect_mode pick_disconnect_mode(struct random *random)
{
	return (enum disconnect_mode)random_get_below(random, DISCONNECT_BLACKHOLE + 1);
}

static void disconnect_host(struct host *host)
{
	size_t max_delay_bytes = random_get_bool(get_random(host), 0.5) ? 100000 : 0;

	host_disconnect_all(host, pick_disconnect_mode(get_random(host)), max_delay_bytes);
}

static void raise_datagram_loss(struct host *host)
{
	host->network->udp_path.loss_probability =
		random_get_bool(get_random(host), 0.3) ? 0.4 : 0.05;
}

/* In half of the cases, other hosts join `host` in its partition. */
static void partition_network(struct host *host)
{
	struct sim_network *network = host->network;
	double probability = random_get_bool(network->random, 0.5) ? 0.4 : 0;

	for (size_t i = 0; i < network->host_count; i++)
		if (network->hosts[i] == host || random_get_bool(network->random, probability))
			host_set_partition(network->hosts[i], 1);
}

static void stall_sinks(struct host *host)
{
	host->sink_config.is_stalled = true;
}

static void fail_sinks(struct host *host)
{
	host->sink_config.is_failing = true;
}

static void stop_process(struct host *host)
{
	sim_process_set_state(&host->process, SIM_PROCESS_STOPPED);
}

static void suspend_process(struct host *host)
{
	sim_process_set_state(&host->process, SIM_PROCESS_SUSPENDED);
}

static void step_clocks(struct host *host)
{
	host->wall_clock_error_ns =
		(int64_t)random_get_below(get_random(host), 2 * HOUR) - (int64_t)HOUR;
	sim_process_advance_clock(&host->process,
				  random_get_below(get_random(host), 2 * get_timeout_ns(host)));
}

static void kill_host(struct host *host)
{
	host_kill(host, pick_disconnect_mode(get_random(host)));
}

static void restart_host(struct host *host)
{
	bool is_listening = host->connector.is_listening;

	kill_host(host);
	if (host->role == ROLE_RELAY)
		host_restart(host, random_get_bool(get_random(host), 0.5));
	else if (is_listening)
		host_restart_receiver(host);
}

/* An entry is repeated to make its fault more frequent. */
static const struct fault_type fault_types[] = {
	{ "disconnect", disconnect_host }, { "disconnect", disconnect_host },
	{ "loss", raise_datagram_loss },   { "partition", partition_network },
	{ "stalled sinks", stall_sinks },  { "stalled sinks", stall_sinks },
	{ "failing sinks", fail_sinks },   { "SIGSTOP", stop_process },
	{ "suspend", suspend_process },    { "clock step", step_clocks },
	{ "SIGKILL", kill_host },          { "SIGTERM", host_stop },
	{ "SIGTERM", host_stop },          { "restart", restart_host },
	{ "restart", restart_host },
};

/* Sums over all seeds, which show that the invariants do not hold vacuously. */
static struct {
	uint64_t seed_count, pipe_count, success_count, completion_count, sink_failure_count,
		rejoin_count, redelivery_count, manifest_result_count, kept_count;
	uint64_t exit_counts[ROLE_RECEIVER + 1][EXIT_FAILURE + 1]; /* before the final SIGTERM */
	uint64_t injection_counts[COUNT_OF(fault_types)]; /* at a host with an active pipe */
} totals;

static bool has_active_pipe(const struct host *host)
{
	if (!host->is_alive)
		return false;
	if (host->role == ROLE_RELAY)
		return !TAILQ_EMPTY(&host->relay.router.forwarded_pipes);
	return host->role == ROLE_SENDER ? host->open_source_count > 0 : !LIST_EMPTY(&host->sinks);
}

static void inject_random_fault(struct sim_network *network)
{
	size_t fault_index = random_get_below(network->random, COUNT_OF(fault_types));
	struct host *host = nullptr;

	for (size_t attempt = 0; attempt < 4 && !(host && has_active_pipe(host)); attempt++)
		host = network->hosts[random_get_below(network->random, network->host_count)];
	if (!host->is_alive)
		return;
	log_event(&host->log, "fault: %s", fault_types[fault_index].name);
	totals.injection_counts[fault_index] += has_active_pipe(host);
	fault_types[fault_index].inject(host);
}

static void clear_host_faults(struct host *host)
{
	if (host->partition != 0 || host->sink_config.is_stalled ||
	    host->process.state != SIM_PROCESS_RUNNING)
		log_event(&host->log, "faults cleared");
	if (host->partition != 0)
		host_set_partition(host, 0);
	host->sink_config.is_stalled = host->sink_config.is_failing = false;
	host->wall_clock_error_ns = 0;
	sim_process_set_state(&host->process, SIM_PROCESS_RUNNING);
	if (host->role == ROLE_RELAY && !host->is_alive)
		host_restart(host, random_get_bool(get_random(host), 0.5));
}

static void clear_random_faults(struct sim_network *network, double probability)
{
	for (size_t i = 0; i < network->host_count; i++)
		if (random_get_bool(network->random, probability))
			clear_host_faults(network->hosts[i]);
	network->udp_path.loss_probability = MIN(network->udp_path.loss_probability, 0.05);
}

/* The data in a host's pipes, measured independently of its budget. */
struct memory_usage {
	uint64_t pipe_count;
	uint64_t queued_bytes;
	uint64_t shared_bytes;   /* by the branches of a tee: stored once, but charged to each */
	uint64_t requeued_bytes; /* for redelivery, which has a budget of its own */
};

static void add_tee_usage(struct memory_usage *usage, const struct tee *tee)
{
	const struct tee_branch *branch;
	uint64_t max_queued_bytes = 0;

	TAILQ_FOREACH (branch, &tee->branches, entry) {
		usage->shared_bytes += MIN(max_queued_bytes, branch->pipe->queue.size);
		max_queued_bytes = MAX(max_queued_bytes, branch->pipe->queue.size);
	}
	usage->queued_bytes += tee->input->queue.size + max_queued_bytes;
	if (tee->reverse_input)
		usage->queued_bytes +=
			tee->reverse_input->queue.size + tee->reverse_output->queue.size;
	usage->pipe_count += tee->reverse_input ? 4 : 2;
}

static struct memory_usage measure_memory_usage(const struct host *host)
{
	const struct host_sink *sink;
	const struct forwarded_pipe *forwarded;
	const struct transfer *transfer;
	struct memory_usage usage = {};

	TAILQ_FOREACH (transfer, &host->engine.transfers.active, entry)
		if (transfer->direction == TRANSFER_SEND &&
		    transfer->pipe->history != PIPE_HISTORY_NONE)
			usage.requeued_bytes += transfer->pipe->queue.size;
	LIST_FOREACH (sink, &host->sinks, entry) {
		usage.queued_bytes += sink->sim.pipe->queue.size;
		usage.pipe_count++;
	}
	if (host->role == ROLE_RELAY && host->is_alive)
		TAILQ_FOREACH (forwarded, &host->relay.router.forwarded_pipes, router_entry)
			add_tee_usage(&usage, &forwarded->tee);
	return usage;
}

/* Each pipe may exceed the budget by PIPE_MIN_CAPACITY, and by a chunk or two group blocks. */
static void check_memory(struct sim_process *process)
{
	struct host *host = CONTAINER_OF(process, struct host, process);
	struct memory_usage usage = measure_memory_usage(host);
	uint64_t overshoot_bytes =
		MAX(MAX_TEST_CHUNK_SIZE, 2 * host->network->cache_size / BLOCKS_PER_CACHE);
	uint64_t tolerance_bytes = MAX(usage.pipe_count, host->engine.memory.user_count) *
				   (PIPE_MIN_CAPACITY + overshoot_bytes);
	uint64_t allowed_bytes = host->engine.memory.max_bytes + tolerance_bytes;
	uint64_t charged_bytes =
		host->engine.memory.used_bytes - usage.shared_bytes - usage.requeued_bytes;

	/* A tee that fails flushes its input to its branches, which outlive it and still share. */
	if (host->relay.router.dedup_cache.entries.count != host->finished_pipe_count)
		host->tolerated_charge_bytes = MAX(host->tolerated_charge_bytes, charged_bytes);
	host->finished_pipe_count = host->relay.router.dedup_cache.entries.count;
	if (charged_bytes <= host->engine.memory.max_bytes)
		host->tolerated_charge_bytes = 0;
	if (usage.queued_bytes > allowed_bytes ||
	    charged_bytes > MAX(host->tolerated_charge_bytes, host->engine.memory.max_bytes) +
				    tolerance_bytes)
		fail_msg("%s has queued %" PRIu64 " bytes and charged %" PRIu64
			 ", with a limit of %" PRIu64,
			 host->engine.node.name, usage.queued_bytes, charged_bytes, allowed_bytes);
}

/* The limits are low, so that small pipes and short runs reach them. */
static void init_fixture(struct system_fixture *fixture, struct random *random)
{
	static const struct key key = { { 1 } };
	struct sim_network *network = &fixture->transfers.network;

	sim_transfer_set_init(&fixture->transfers, random);
	network->check_invariants = check_memory;
	network->limits.timeout_ns = random_get_between(random, 2, 7) * SECOND;
	network->block_timeout_ns = random_get_between(random, 1, 6) * SECOND;
	network->memory_limit_bytes = 32 * KIB << random_get_below(random, 5);
	network->cache_size = 64 * KIB << random_get_below(random, 4);
	network->latency_ns = 100 * MICROSECOND + random_get_size(random, 50 * MILLISECOND);
	network->connection_rate =
		random_get_bool(random, 0.5) ? 200 * KIB << random_get_below(random, 6) : 0;
	network->udp_path.loss_probability = random_get_bool(random, 0.5) ? 0.02 : 0;
	network->udp_path.reorder_probability = network->udp_path.duplicate_probability =
		random_get_bool(random, 0.5) ? 0.02 : 0;
	network->key = random_get_bool(random, 0.05) ? &key : nullptr;
	network->has_discovery = random_get_bool(random, 0.08);
	fixture->relay_count = topology_add_random_mesh(network, fixture->relays, MAX_RELAY_COUNT);
	fixture->segment_count = (unsigned)random_get_below(random, MAX_SEGMENT_COUNT + 1);
	for (size_t i = 0; i < fixture->relay_count; i++)
		for (unsigned segment = 0; segment < fixture->segment_count; segment++)
			if (random_get_bool(random, 0.5))
				host_join_group(fixture->relays[i], segment);
}

static void dial_with_random_resume(struct host *from, struct host *to)
{
	from->resume_timeout_ns = random_get_bool(get_random(from), 0.5) ? get_timeout_ns(from) : 0;
	host_dial_peer(from, to);
}

/* Joins `host` to a group, or links it to a relay. Returns true for a link. */
static bool attach_host(struct system_fixture *fixture, struct host *host)
{
	struct random *random = get_random(host);

	if (fixture->segment_count > 0 && random_get_bool(random, 0.4)) {
		host_join_group(host, (unsigned)random_get_below(random, fixture->segment_count));
		return false;
	}
	dial_with_random_resume(host,
				fixture->relays[random_get_below(random, fixture->relay_count)]);
	return true;
}

static struct host *add_receiver(struct sim_network *network, bool is_persistent)
{
	struct random *random = network->random;
	struct host *receiver = sim_network_add_host(network, ROLE_RECEIVER);

	receiver->is_persistent = is_persistent;
	receiver->subscription = random_get_bool(random, 0.5) ? "job" : "j*";
	receiver->sink_config.max_flush_delay_ns = random_get_shifted(random, SECOND, 4);
	receiver->sink_config.max_commit_delay_ns = random_get_size(random, 200 * MILLISECOND);
	receiver->sink_config.is_command = random_get_bool(random, 0.2);
	return receiver;
}

/* The new subscriber may have the --id of one that has terminated. */
static void add_subscriber(struct system_fixture *fixture, bool is_persistent)
{
	struct sim_network *network = &fixture->transfers.network;
	const struct host *predecessor =
		network->hosts[random_get_below(network->random, network->host_count)];
	struct host *subscriber = add_receiver(network, is_persistent);
	bool is_restart = predecessor->role == ROLE_RECEIVER && !predecessor->is_alive;

	for (size_t i = 0; is_restart && i < network->host_count; i++)
		is_restart = !network->hosts[i]->is_alive ||
			     !id_is_equal(&network->hosts[i]->engine.node.id,
					  &predecessor->engine.node.id);
	if (is_restart)
		subscriber->engine.node.id = predecessor->engine.node.id;
	attach_host(fixture, subscriber);
}

static struct sim_transfer_config generate_transfer_config(struct random *random, bool is_linked)
{
	struct sim_transfer_config config = { .name = random_get_bool(random, 0.8) ? "job"
										   : "jam" };

	config.expected_count =
		random_get_bool(random, 0.2) ? 0 : 1 + random_get_bool(random, 0.25);
	config.compression_level = random_get_bool(random, 0.02);
	config.should_fail = random_get_bool(random, 0.08);
	config.accepts_replies = random_get_bool(random, 0.12);
	config.is_last = !config.accepts_replies;
	if (random_get_bool(random, 0.45)) {
		config.kind = PIPE_LINES;
		config.unit_count = random_get_between(random, 0, 100);
		config.read_interval_ns = random_get_shifted(random, 100 * MILLISECOND, 4);
		config.is_best_effort = random_get_bool(random, 0.3);
		config.read_size = random_get_bool(random, 0.3) ? 6 * KIB : 0;
	} else {
		config.unit_count = random_get_shifted(random, 600 * KIB, 6);
		config.unit_count >>=
			random_get_bool(random, 0.2) ? random_get_below(random, 20) : 0;
		config.read_interval_ns =
			random_get_bool(random, 0.5) ? random_get_below(random, SECOND / 4) : 0;
		config.has_holes = config.unit_count % 3 == 0;
		config.is_duplex =
			is_linked && config.expected_count == 1 && random_get_bool(random, 0.3);
	}
	return config;
}

/* Some dial a receiver directly, as they would `vpipe-demux -k -l`. */
static void add_sender(struct system_fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;
	struct host *other = network->hosts[random_get_below(network->random, network->host_count)];
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	sender->pipe_count = random_get_bool(network->random, 0.8);
	if (other->role != ROLE_RECEIVER || random_get_bool(network->random, 0.6) ||
	    !other->connector.connector.manager || !other->is_persistent) {
		bool is_linked = attach_host(fixture, sender);
		struct sim_transfer_config config =
			generate_transfer_config(network->random, is_linked);

		config.is_rewindable = !config.is_duplex && config.kind == PIPE_BYTES &&
				       config.expected_count > 0 &&
				       random_get_bool(network->random, 0.7);
		if (config.is_rewindable)
			config.unit_count += PREFIX_MIN_SEGMENT_SIZE;
		sim_transfer_start(sender, config);
		return;
	}
	struct sim_transfer_config config = generate_transfer_config(network->random, true);

	config.name = "job";
	config.expected_count = 1;
	dial_with_random_resume(sender, other);
	sim_transfer_start(sender, config);
}

/* A slow pipe of messages with --resume, which must survive a power failure of its receiver. */
static void add_resumable_pair(struct sim_network *network)
{
	struct host *receiver = add_receiver(network, random_get_bool(network->random, 0.5));
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);

	sender->resume_timeout_ns = 4 * get_timeout_ns(sender);
	sender->pipe_count = 1;
	host_dial_peer(sender, receiver);
	sim_transfer_start(sender, (struct sim_transfer_config){
					   "job", 60, 50 * MILLISECOND, .expected_count = 1,
					   .kind = PIPE_LINES, .is_last = true });
}

static void add_batch_sender(struct system_fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;
	struct random *random = network->random;
	struct host *sender = sim_network_add_host(network, ROLE_SENDER);
	struct sim_batch_config config = { .transfer = generate_transfer_config(random, false) };

	config.transfer.accepts_replies = false;
	config.transfer.unit_count /= 4;
	config.pipe_count = sender->pipe_count = (uint32_t)random_get_between(random, 2, 5);
	config.max_open_count = (uint32_t)random_get_between(random, 1, 3);
	config.open_interval_ns = random_get_between(random, 50 * MILLISECOND, SECOND);
	if (random_get_bool(random, 0.2)) {
		struct host *receiver = add_receiver(network, false);

		receiver->subscription = "j*";
		config.transfer.expected_count = 1;
		dial_with_random_resume(sender, receiver);
	} else {
		add_subscriber(fixture, false);
		attach_host(fixture, sender);
	}
	sim_batch_start(sender, &config);
}

static void run_random_step(struct system_fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;
	uint64_t choice = random_get_below(network->random, 100);

	if (choice < 15)
		add_subscriber(fixture, choice < 11);
	else if (choice < 20)
		add_batch_sender(fixture);
	else if (choice < 23)
		add_resumable_pair(network);
	else if (choice < 46)
		add_sender(fixture);
	else if (choice < 82)
		inject_random_fault(network);
	else
		clear_random_faults(network, 0.6);
	sim_network_run_for(
		network, random_get_bool(network->random, 0.06)
				 ? random_get_below(network->random, 2 * network->limits.timeout_ns)
				 : random_get_shifted(network->random, SECOND / 2, 8));
}

static bool is_idle(const struct host *host)
{
	return LIST_EMPTY(&host->sinks) && host->engine.memory.used_bytes == 0 &&
	       host->session.manifests.size + host->relay.router.manifests.size == 0 &&
	       (host->role != ROLE_RELAY || TAILQ_EMPTY(&host->relay.router.forwarded_pipes));
}

static void check_termination(struct system_fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;
	uint64_t timeout_ns = 10 * MINUTE, end_ns = network->scheduler.now_ns + timeout_ns;

	for (size_t i = 0; i < network->host_count; i++) {
		sim_transfer_set_wait_all(&fixture->transfers, timeout_ns);
		while (!is_idle(network->hosts[i]) && network->scheduler.now_ns < end_ns)
			sim_network_run_for(network, SECOND);
		if (!is_idle(network->hosts[i]))
			fail_msg("%s never releases a pipe", network->hosts[i]->engine.node.name);
	}
}

/* A pending disconnect, or a dead link that has not yet timed out, may each fail one attempt. */
static void check_recovery(struct system_fixture *fixture)
{
	constexpr size_t MAX_ATTEMPTS = 8;
	static const struct sim_transfer_config config = { "last", 1, .expected_count = 1,
							   .is_last = true };

	for (size_t i = 0; i < MAX_ATTEMPTS; i++) {
		clear_random_faults(&fixture->transfers.network, 1);
		struct host *subscriber = sim_network_add_subscriber(
			fixture->relays[fixture->relay_count - 1], config.name);
		struct sim_transfer *transfer =
			sim_transfer_start_via_relay(fixture->relays[0], config);

		sim_transfer_set_wait_all(&fixture->transfers, MINUTE);
		if (sim_transfer_get_outcome(transfer, subscriber)->is_confirmed)
			return;
		sim_network_run_for(subscriber->network, get_timeout_ns(subscriber));
	}
	fail_msg("the relays have not reconnected");
}

static void check_exit_on_signal(struct sim_network *network)
{
	for (size_t i = 0; i < network->host_count; i++)
		host_stop(network->hosts[i]);
	sim_network_run_for(network, MINUTE);
	for (size_t i = 0; i < network->host_count; i++)
		if (network->hosts[i]->is_alive)
			fail_msg("%s does not exit on SIGTERM",
				 network->hosts[i]->engine.node.name);
}

static void count_outcomes(const struct sim_transfer_set *transfers)
{
	totals.seed_count++;
	for (size_t i = 0; i < transfers->network.host_count; i++) {
		const struct host *host = transfers->network.hosts[i];

		totals.manifest_result_count += host->manifest_result_count;
		if (host->exit_status != STATUS_NONE)
			totals.exit_counts[host->role][host->exit_status]++;
	}
	for (size_t i = 0; i < transfers->count; i++) {
		const struct sim_transfer *transfer = transfers->items[i];

		totals.pipe_count++;
		totals.success_count += transfer->has_succeeded;
		for (size_t j = 0; j < transfer->outcome_count; j++) {
			const struct sim_outcome *outcome = &transfer->outcomes[j];

			totals.completion_count += outcome->completion_count;
			totals.sink_failure_count +=
				outcome->start_count - outcome->completion_count;
			totals.kept_count += outcome->has_kept_data;
			totals.rejoin_count += outcome->start_count > 1;
			totals.redelivery_count += transfer->has_succeeded &&
						   outcome->start_count > 0 &&
						   transfers->network.hosts[j]->predecessor;
		}
	}
}

static void delivery_invariants_hold_under_random_faults(struct random *random)
{
	struct system_fixture fixture;

	init_fixture(&fixture, random);
	add_subscriber(&fixture, true);
	add_subscriber(&fixture, true);
	for (size_t step = 0; step < STEP_COUNT; step++)
		run_random_step(&fixture);
	clear_random_faults(&fixture.transfers.network, 1);
	check_termination(&fixture);
	check_recovery(&fixture);
	count_outcomes(&fixture.transfers);
	check_exit_on_signal(&fixture.transfers.network);
	sim_transfer_set_check_and_clear(&fixture.transfers);
}

TEST(seeds_cover_every_fault_type_and_both_outcomes)
{
	if (totals.seed_count < SEED_COUNT)
		skip();
	print_message("# %" PRIu64 " seeds, %" PRIu64 " pipes, %" PRIu64
		      " succeeded; at sinks %" PRIu64 " were complete, %" PRIu64 " failed, %" PRIu64
		      " were joined again\n",
		      totals.seed_count, totals.pipe_count, totals.success_count,
		      totals.completion_count, totals.sink_failure_count, totals.rejoin_count);
	for (size_t role = ROLE_SENDER; role <= ROLE_RECEIVER; role++) {
		const uint64_t *counts = totals.exit_counts[role];

		print_message("# %s: %" PRIu64 " exited 0, %" PRIu64 " exited 1\n",
			      role == ROLE_SENDER ? "senders" : "receivers", counts[EXIT_SUCCESS],
			      counts[EXIT_FAILURE]);
		assert_in_range(MIN(counts[EXIT_SUCCESS], counts[EXIT_FAILURE]), totals.seed_count,
				UINT64_MAX);
	}
	print_message("# %" PRIu64 " pipes succeeded at a restarted receiver\n",
		      totals.redelivery_count);
	assert_in_range(totals.redelivery_count, totals.seed_count / 30, UINT64_MAX);
	print_message("# %" PRIu64 " late receivers completed data that they had kept\n",
		      totals.kept_count);
	assert_in_range(totals.kept_count, 1, UINT64_MAX);
	for (size_t i = 0; i < COUNT_OF(fault_types); i++)
		assert_in_range(totals.injection_counts[i], totals.seed_count / 4, UINT64_MAX);
	assert_in_range(totals.manifest_result_count, totals.seed_count, UINT64_MAX);
	assert_in_range(totals.success_count, totals.pipe_count / 4, totals.pipe_count * 5 / 6);
	assert_in_range(totals.sink_failure_count, totals.completion_count / 10,
			totals.completion_count);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(delivery_invariants_hold_under_random_faults, SEED_COUNT),
		cmocka_unit_test(seeds_cover_every_fault_type_and_both_outcomes),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
