/*
 * Files and trees under --resume that continue what their subscribers have kept; see pipe/prefix.h
 * and pipe/delta.h.
 */
#include <inttypes.h>

#include "base/memory.h"
#include "session/prefix_reporter.h"
#include "support/sim_transfer.h"
#include "support/test.h"
#include "support/test_units.h"

constexpr size_t MAX_RELAYS = 2;
constexpr size_t MAX_DISKS = 3;
constexpr size_t MAX_RUNS = 4;
constexpr size_t SEGMENT_SIZE = PREFIX_MIN_SEGMENT_SIZE;
constexpr size_t MAX_SOURCE_SIZE = 10 * SEGMENT_SIZE;
constexpr size_t UNIT_SIZE = 8 * KIB;
constexpr uint64_t CONNECTION_RATE = MIB;

/* What outlives the processes of one receiver, and the sink of the latest. */
struct disk {
	struct host *host;
	uint8_t *data;
	size_t size;
	uint64_t hash_interval_ns; /* for each segment; NEVER for a disk that hangs */
	bool keeps_data;           /* false for a sink such as a command */
	bool is_complete;

	struct sink sink;
	struct delivery *delivery; /* nullptr without a pipe */
	uint64_t next_hash_ns;
	bool is_positioned;
	struct test_units unreported_units;
	struct iovec delta; /* as far as it has arrived */
};

/* One run of the sender's command. */
struct run {
	struct host *sender;
	struct sim_source source;
	struct random payload_random;
	size_t pending_count;
	uint64_t start_offset;
	bool is_delta;
};

struct fixture {
	struct sim_transfer_set transfers; /* only its network is used */
	struct host *relays[MAX_RELAYS];
	struct disk disks[MAX_DISKS];
	struct run runs[MAX_RUNS];
	size_t relay_count, disk_count, run_count;
	struct test_payload payload;
	uint64_t payload_seed;
	bool is_tree;
	uint8_t attributes[ATTRIBUTE_LIST_MAX_SIZE];
};

static struct fixture *get_fixture(const struct host *host)
{
	return CONTAINER_OF(host->network, struct fixture, transfers.network);
}

static void report_units(struct disk *disk, struct prefix_reporter *reporter)
{
	struct unit_keys keys = {};
	bool has_more = delta_read_keys(&disk->unreported_units.stream, &keys);

	prefix_reporter_add_units(reporter, &keys);
	if (!has_more)
		prefix_reporter_set_kept_size(reporter, reporter->report.prefix.size);
}

static void report_segment(const struct disk *disk, struct prefix_reporter *reporter)
{
	struct prefix prefix = test_payload_extend_prefix(&reporter->report.prefix, disk->data,
							  reporter->pipe->info->size);

	prefix_reporter_add_prefix(reporter, &prefix);
}

static void report_prefixes(struct disk *disk, struct prefix_reporter *reporter)
{
	struct task *task = &disk->sink.task;

	if (reporter->state == REPORTER_EXAMINING) {
		prefix_reporter_set_kept_size(reporter, disk->size);
		disk->unreported_units = test_units_create(disk->data, disk->size, UNIT_SIZE);
		disk->next_hash_ns = compute_deadline(task_get_time(task), disk->hash_interval_ns);
	}
	while (prefix_reporter_needs_segment(reporter) &&
	       task_poll_deadline(task, disk->next_hash_ns)) {
		if (reporter->is_for_delta)
			report_units(disk, reporter);
		else
			report_segment(disk, reporter);
		disk->next_hash_ns = task_get_time(task) + disk->hash_interval_ns;
	}
}

/* Merges what the delta has brought so far with the kept data. */
static void apply_delta(struct disk *disk, bool is_complete)
{
	size_t expected_size = get_fixture(disk->host)->payload.data.size;
	struct iovec output = { memory_allocate_zeroed(expected_size + 1, 1), expected_size + 1 };
	struct error *error = nullptr;
	size_t size = test_units_decode(test_units_create(disk->data, disk->size, UNIT_SIZE),
					disk->delta, output, &error);

	assert_true(is_complete ? !error && size == expected_size : size <= expected_size);
	memcpy(disk->data, output.iov_base, size);
	disk->size = MAX(disk->size, size);
	free(error);
	free(output.iov_base);
	free(disk->delta.iov_base);
	disk->delta = (struct iovec){};
}

static void write_delta(struct disk *disk, size_t size)
{
	uint8_t *data = memory_reallocate(disk->delta.iov_base, disk->delta.iov_len + size + 1, 1);

	size = byte_queue_read_bytes(&disk->sink.pending, data + disk->delta.iov_len, size);
	disk->delta = (struct iovec){ data, disk->delta.iov_len + size };
	if (disk->sink.state == SINK_COMMITTING)
		apply_delta(disk, true);
}

static void write_data(struct disk *disk, const struct prefix_reporter *reporter, size_t size)
{
	if (!disk->is_positioned)
		disk->size = reporter ? reporter->start_offset : 0;
	disk->is_positioned = true;
	assert_true(disk->size + size <= get_fixture(disk->host)->payload.data.size);
	disk->size += byte_queue_read_bytes(&disk->sink.pending, disk->data + disk->size, size);
}

/* Asserts that only the data of the source is ever committed. */
static void advance_sink(struct sink *sink)
{
	struct disk *disk = CONTAINER_OF(sink, struct disk, sink);
	const struct slice *expected = &get_fixture(disk->host)->payload.data;
	struct prefix_reporter *reporter = sink_get_current_reporter(sink);
	size_t size = sink->pending.size;

	if (sink->state == SINK_DISCARDING) {
		sink_set_result(sink, nullptr);
		return;
	}
	if (reporter)
		report_prefixes(disk, reporter);
	if (sink_get_current_pipe(sink)->is_verifying)
		return;
	if (reporter && reporter->has_delta)
		write_delta(disk, size);
	else
		write_data(disk, reporter, size);
	if (size > 0)
		sink_record_write(sink, size);
	if (sink->state != SINK_COMMITTING)
		return;
	assert_int_equal(disk->size, expected->size);
	assert_true(memcmp(disk->data, expected->data, expected->size) == 0);
	disk->is_complete = true;
	sink_set_result(sink, nullptr);
}

static void destroy_sink(struct sink *sink)
{
	struct disk *disk = CONTAINER_OF(sink, struct disk, sink);

	if (disk->delta.iov_base)
		apply_delta(disk, false);
	disk->delivery = nullptr;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	static const struct sink_type type = { advance_sink, destroy_sink,
					       .max_pending_bytes = PIPE_CHUNK_SIZE };
	struct host *host = CONTAINER_OF(port, struct host, subscriptions.port);
	struct disk *disk = get_fixture(host)->disks;

	while (disk->host != host)
		disk++;
	struct delivery_config config = { .sink = &disk->sink };

	assert_null(disk->delivery);
	assert_true(subscription_set_admit_pipe(&host->subscriptions, pipe, config.counters));
	sink_init(&disk->sink, &type, host->engine.scheduler);
	disk->sink.label = "the simulated disk";
	disk->sink.can_keep_data = disk->keeps_data;
	disk->is_positioned = false;
	disk->delivery = delivery_start(&host->deliveries, pipe, &config);
}

static void check_successful_exit(struct host *host)
{
	struct fixture *fixture = get_fixture(host);

	for (size_t i = 0; i < fixture->disk_count && host->role == ROLE_SENDER; i++)
		assert_true(fixture->disks[i].is_complete);
}

static void observe_read(struct sim_source *source)
{
	struct run *run = CONTAINER_OF(source, struct run, source);

	run->start_offset = source->pipe->seek->prefix.size;
	run->is_delta = source->pipe->seek->is_delta;
}

static void observe_response(struct sim_source *source, const struct response *)
{
	observe_read(source);
}

static void finish_run(struct sim_source *source)
{
	struct run *run = CONTAINER_OF(source, struct run, source);

	run->pending_count = 0;
	run->sender->open_source_count--;
	task_wake(&run->sender->task);
}

/* Each disk starts with all of the payload; the caller shortens or damages it. */
static void init_fixture(struct fixture *fixture, struct random *random, size_t relay_count,
			 size_t disk_count)
{
	struct sim_network *network = &fixture->transfers.network;
	size_t size = random_get_between(random, 6 * SEGMENT_SIZE, MAX_SOURCE_SIZE);

	*fixture = (struct fixture){ .relay_count = relay_count,
				     .disk_count = disk_count,
				     .payload_seed = random_get_u64(random) };
	sim_transfer_set_init(&fixture->transfers, random);
	network->accept_pipe = accept_pipe;
	network->check_successful_exit = check_successful_exit;
	network->connection_rate = CONNECTION_RATE;
	fixture->payload = test_payload_create(&(struct random){ fixture->payload_seed },
					       PIPE_BYTES, (struct extent){ size, UINT64_MAX }, 0);
	for (size_t i = 0; i < disk_count; i++) {
		fixture->disks[i] = (struct disk){ .data = memory_allocate_zeroed(1, size),
						   .size = size,
						   .hash_interval_ns = random_get_shifted(
							   random, 400 * MILLISECOND, 12),
						   .keeps_data = true };
		memcpy(fixture->disks[i].data, fixture->payload.data.data, size);
	}
}

static void kill_receiver(struct disk *disk, enum disconnect_mode mode)
{
	if (disk->delivery && sink_get_current_pipe(&disk->sink)) {
		free(disk->sink.error);
		sink_set_result(&disk->sink, error_create(ERROR_INTERRUPTED, "it was killed"));
	}
	if (disk->delivery)
		delivery_finish(disk->delivery);
	if (disk->host->is_alive)
		host_kill(disk->host, mode);
}

static void kill_all_hosts(struct fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;

	for (size_t i = 0; i < fixture->disk_count; i++)
		kill_receiver(&fixture->disks[i], DISCONNECT_BLACKHOLE);
	for (size_t i = 0; i < network->host_count; i++)
		if (network->hosts[i]->is_alive)
			host_kill(network->hosts[i], DISCONNECT_BLACKHOLE);
	sim_network_run_for(network, SECOND);
}

static void clear_fixture(struct fixture *fixture)
{
	kill_all_hosts(fixture);
	sim_network_clear(&fixture->transfers.network);
	for (size_t i = 0; i < fixture->run_count; i++)
		sim_source_clear(&fixture->runs[i].source);
	for (size_t i = 0; i < fixture->disk_count; i++)
		free(fixture->disks[i].data);
	test_payload_clear(&fixture->payload);
}

static void start_receivers(struct fixture *fixture)
{
	struct sim_network *network = &fixture->transfers.network;

	for (size_t i = 0; i < fixture->relay_count; i++) {
		fixture->relays[i] = sim_network_add_host(network, ROLE_RELAY);
		if (i > 0)
			host_dial_peer(fixture->relays[i], fixture->relays[i - 1]);
	}
	for (size_t i = 0; i < fixture->disk_count; i++) {
		struct disk *disk = &fixture->disks[i];

		disk->is_complete = false;
		disk->host = fixture->relay_count > 0
				     ? sim_network_add_subscriber(
					       fixture->relays[i % fixture->relay_count], "image")
				     : sim_network_add_host(network, ROLE_RECEIVER);
	}
	sim_network_run_for(network, 2 * SECOND);
}

/* Starts new processes for the sender, the relays and the receivers. */
static struct run *start_run(struct fixture *fixture, uint64_t resume_timeout_ns)
{
	struct sim_network *network = &fixture->transfers.network;
	struct run *run = &fixture->runs[fixture->run_count++];
	size_t size = fixture->payload.data.size;

	start_receivers(fixture);
	*run = (struct run){ .sender = sim_network_add_host(network, ROLE_SENDER),
			     .payload_random = { fixture->payload_seed },
			     .pending_count = 1 };
	run->sender->resume_timeout_ns = resume_timeout_ns;
	host_dial_peer(run->sender,
		       fixture->relay_count > 0 ? fixture->relays[0] : fixture->disks[0].host);
	run->source = (struct sim_source){
		.info = { .uuid = random_get_id(network->random),
			  .name = "image",
			  .size = size,
			  .expected_count = (uint32_t)fixture->disk_count },
		.random = &run->payload_random,
		.size = size,
		.read_size = 64 * KIB,
		.is_seekable = true,
		.unit_size = UNIT_SIZE,
		.hash_interval_ns = random_get_shifted(network->random, 400 * MILLISECOND, 12),
		.observe_read = observe_read,
		.observe_response = observe_response,
		.handle_result = finish_run,
	};
	if (fixture->is_tree) {
		run->source.info.size = SIZE_UNKNOWN;
		attribute_list_relocate(&run->source.info.attributes, fixture->attributes);
		attribute_list_add_directory(&run->source.info.attributes, &(struct file_owner){});
	}
	run->sender->open_source_count++;
	run->sender->has_more_sources = false;
	sim_source_start(&run->source, &run->sender->engine, &run->sender->source_port);
	switch_offer_pipe(&run->sender->source_port, run->source.pipe);
	return run;
}

static void wait_for_success(struct fixture *fixture, struct run *run)
{
	sim_network_run_until_zero(&fixture->transfers.network, 600 * SECOND, &run->pending_count);
	if (!sim_source_has_succeeded(&run->source))
		fail_msg("the pipe has not succeeded: %s", sim_source_get_error(&run->source));
	check_successful_exit(run->sender);
}

/* Returns the end of the last segment in which every disk equals the source. */
static size_t get_common_prefix_size(const struct fixture *fixture)
{
	const struct slice *source = &fixture->payload.data;
	size_t size = source->size;

	for (size_t i = 0; i < fixture->disk_count; i++) {
		const struct disk *disk = &fixture->disks[i];
		size_t offset = 0;

		while (disk->keeps_data && offset < disk->size &&
		       disk->data[offset] == source->data[offset])
			offset++;
		size = MIN(size, offset);
	}
	return size == source->size ? size : size - size % SEGMENT_SIZE;
}

/* A relay takes a window of data before the reports arrive, which can cover a short prefix. */
static void check_continuation(struct fixture *fixture, struct run *run, size_t expected_offset)
{
	wait_for_success(fixture, run);
	if (run->start_offset != 0 || fixture->relay_count == 0 ||
	    expected_offset > 4 * SEGMENT_SIZE)
		assert_int_equal(run->start_offset, expected_offset);
	assert_true(host_get_traffic_bytes(run->sender) <
		    fixture->payload.data.size - run->start_offset +
			    (fixture->relay_count == 0 ? 1 : 4) * SEGMENT_SIZE);
}

/* Returns the size of the units that some disk lacks. */
static size_t get_missing_size(const struct fixture *fixture)
{
	const struct slice *source = &fixture->payload.data;
	size_t missing_size = 0;

	for (size_t offset = 0; offset < source->size; offset += UNIT_SIZE) {
		size_t size = MIN(UNIT_SIZE, source->size - offset);
		bool is_missing = false;

		for (const struct disk *disk = fixture->disks;
		     disk < fixture->disks + fixture->disk_count; disk++)
			is_missing |= !disk->keeps_data || disk->size < offset + size ||
				      memcmp(disk->data + offset, source->data + offset, size) != 0;
		missing_size += is_missing ? size : 0;
	}
	return missing_size;
}

static void check_tree_continuation(struct fixture *fixture)
{
	size_t missing_size = get_missing_size(fixture);
	struct run *run = start_run(fixture, NEVER);

	wait_for_success(fixture, run);
	assert_int_equal(run->is_delta, missing_size < fixture->payload.data.size);
	assert_true(host_get_traffic_bytes(run->sender) <
		    missing_size + (fixture->relay_count == 0 ? 1 : 4) * SEGMENT_SIZE);
}

static void init_random_fixture(struct fixture *fixture, struct random *random)
{
	size_t relay_count = random_get_between(random, 0, MAX_RELAYS);

	init_fixture(fixture, random, relay_count,
		     relay_count > 0 ? random_get_between(random, 1, MAX_DISKS) : 1);
}

static void only_the_longest_common_prefix_is_skipped(struct random *random)
{
	struct fixture fixture;

	init_random_fixture(&fixture, random);
	for (struct disk *disk = fixture.disks; disk < fixture.disks + fixture.disk_count; disk++) {
		if (random_get_bool(random, 0.3))
			disk->data[random_get_below(random, disk->size)] ^= 1;
		if (random_get_bool(random, 0.5))
			disk->size -= random_get_size(random, disk->size);
		disk->keeps_data = random_get_bool(random, 0.9);
	}
	size_t expected_offset = get_common_prefix_size(&fixture);
	struct run *run = start_run(&fixture, NEVER);

	/* A link that resumes delays the digests, and loses none. */
	if (random_get_bool(random, 0.3)) {
		sim_network_run_for(&fixture.transfers.network, random_get_below(random, SECOND));
		host_disconnect_all(run->sender, DISCONNECT_BLACKHOLE, 0);
		wait_for_success(&fixture, run);
		assert_true(run->start_offset == expected_offset || run->start_offset == 0);
	} else {
		check_continuation(&fixture, run, expected_offset);
	}
	clear_fixture(&fixture);
}

static void only_the_units_that_some_subscriber_lacks_are_sent(struct random *random)
{
	struct fixture fixture;

	init_random_fixture(&fixture, random);
	fixture.is_tree = true;
	for (struct disk *disk = fixture.disks; disk < fixture.disks + fixture.disk_count; disk++) {
		disk->data[0] ^= 1;
		for (size_t count = random_get_below(random, 20); count > 0; count--)
			disk->data[random_get_below(random, disk->size)] ^= 1;
		if (random_get_bool(random, 0.5))
			disk->size -= random_get_size(random, disk->size);
		disk->keeps_data = random_get_bool(random, 0.9);
	}
	check_tree_continuation(&fixture);
	clear_fixture(&fixture);
}

static void units_of_a_subscriber_that_fails_are_not_omitted(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1, 2);
	fixture.is_tree = true;
	fixture.disks[0].hash_interval_ns = 0;
	fixture.disks[1].hash_interval_ns = 2 * SECOND;
	fixture.disks[1].data[0] ^= 1;
	struct run *run = start_run(&fixture, NEVER);

	sim_network_run_for(&fixture.transfers.network, 3 * SECOND);
	sink_set_result(&fixture.disks[0].sink, error_create(ERROR_SYSTEM, "simulated read error"));
	sim_network_run_until_zero(&fixture.transfers.network, 600 * SECOND, &run->pending_count);
	assert_true(run->is_delta && fixture.disks[1].is_complete);
	clear_fixture(&fixture);
}

static void kill_random_host(struct fixture *fixture, struct run *run, struct random *random)
{
	size_t index = random_get_below(random, 1 + fixture->disk_count + fixture->relay_count);
	enum disconnect_mode mode =
		random_get_bool(random, 0.5) ? DISCONNECT_BLACKHOLE : DISCONNECT_RESET;

	if (index < fixture->disk_count)
		kill_receiver(&fixture->disks[index], mode);
	else if (index < fixture->disk_count + fixture->relay_count)
		host_kill(fixture->relays[index - fixture->disk_count], mode);
	else if (run->sender->is_alive)
		host_kill(run->sender, mode);
}

/* A power failure loses the end of a file, or leaves zeroes in any part that was not flushed. */
static void lose_unflushed_data(struct disk *disk, struct random *random)
{
	size_t offset = random_get_between(random, 0, disk->size);

	if (random_get_bool(random, 0.5))
		disk->size = offset;
	else
		memset(disk->data + offset, 0, MIN(disk->size - offset, 4 * KIB));
}

static void transfer_continues_after_restarts_at_random_points(struct random *random)
{
	struct fixture fixture;
	struct sim_network *network = &fixture.transfers.network;

	init_random_fixture(&fixture, random);
	fixture.is_tree = random_get_bool(random, 0.4);
	for (size_t i = 0; i < fixture.disk_count; i++)
		fixture.disks[i].size = 0;
	for (size_t count = random_get_between(random, 1, MAX_RUNS - 1); count > 0; count--) {
		struct run *run = start_run(&fixture, NEVER);

		sim_network_run_for(network, random_get_below(random, 3 * SECOND));
		kill_random_host(&fixture, run, random);
		sim_network_run_for(network, random_get_below(random, SECOND));
		kill_all_hosts(&fixture);
		for (size_t i = 0; i < fixture.disk_count; i++)
			if (random_get_bool(random, 0.15))
				lose_unflushed_data(&fixture.disks[i], random);
	}
	size_t expected_offset = get_common_prefix_size(&fixture);

	if (fixture.is_tree)
		check_tree_continuation(&fixture);
	else
		check_continuation(&fixture, start_run(&fixture, NEVER), expected_offset);
	clear_fixture(&fixture);
}

static void slow_digest_does_not_evict_the_other_subscribers(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, MAX_RELAYS, MAX_DISKS);
	fixture.transfers.network.block_timeout_ns = 2 * SECOND;
	fixture.disks[random_get_below(random, MAX_DISKS)].hash_interval_ns = 20 * SECOND;
	check_continuation(&fixture, start_run(&fixture, NEVER), fixture.payload.data.size);
	clear_fixture(&fixture);
}

static void digest_that_hangs_delays_the_others_for_a_limited_time(struct random *random)
{
	struct fixture fixture;

	init_fixture(&fixture, random, 1, MAX_DISKS);
	fixture.disks[0].hash_interval_ns = NEVER;
	check_continuation(&fixture, start_run(&fixture, NEVER), 0);
	clear_fixture(&fixture);
}

static uint64_t measure_fresh_transfer(struct random random, bool keeps_data)
{
	struct fixture fixture;
	struct sim_network *network = &fixture.transfers.network;

	init_fixture(&fixture, &random, 0, 1);
	network->latency_ns = 500 * MILLISECOND;
	fixture.disks[0].size = 0;
	fixture.disks[0].keeps_data = keeps_data;
	wait_for_success(&fixture, start_run(&fixture, NEVER));
	uint64_t end_ns = fixture.disks[0].sink.last_progress_ns;

	clear_fixture(&fixture);
	return end_ns;
}

static void pipe_with_nothing_kept_takes_no_extra_round_trip(struct random *random)
{
	assert_true(measure_fresh_transfer(*random, true) <
		    measure_fresh_transfer(*random, false) + 250 * MILLISECOND);
}

int main()
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(only_the_longest_common_prefix_is_skipped, 40),
		SEEDED_TEST(only_the_units_that_some_subscriber_lacks_are_sent, 12),
		SEEDED_TEST(units_of_a_subscriber_that_fails_are_not_omitted, 2),
		SEEDED_TEST(transfer_continues_after_restarts_at_random_points, 25),
		SEEDED_TEST(slow_digest_does_not_evict_the_other_subscribers, 2),
		SEEDED_TEST(digest_that_hangs_delays_the_others_for_a_limited_time, 2),
		SEEDED_TEST(pipe_with_nothing_kept_takes_no_extra_round_trip, 2),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
