/* One pipe sent over a simulated LAN: its source, and sinks that check every byte that they get. */
#pragma once

#include "support/lan.h"
#include "support/sim_sink.h"
#include "support/sim_source.h"

/* The caller sets `info`, `size`, `max_message_size` and `rate`, and clears it before the LAN. */
void group_source_start(struct sim_source *source, struct lan_member *member);

/* A member's sink for one source. */
struct group_sink {
	/* The configuration. */
	struct sim_source *source;
	struct sim_sink_config config;
	unsigned subscriber_count; /* that it responds for, as a relay does; 0 means 1 */

	/* The results. */
	unsigned offer_count;
	bool is_complete;
	char *error;
	uint64_t first_offset; /* in the payload, if it is complete */
	struct sim_sink output;
	struct lan_member *member;

	/* Private. */
	struct port port;
	struct pipe *pipe;
};

void group_sink_start(struct group_sink *sink, struct lan_member *member);

/* Must precede lan_clear(). */
void group_sink_clear(struct group_sink *sink);

/* A LAN with one source, and a member for each sink. */
struct group_fixture {
	struct lan lan;
	struct sim_source source;
	struct lan_member *sender;
	struct group_sink **sinks;
	size_t sink_count;
	struct group_counters counters; /* the sender's, once it has finished */
};

void group_fixture_init(struct group_fixture *fixture, struct random *random, size_t size);
struct group_sink *group_fixture_add_sink(struct group_fixture *fixture);

/* Adds sinks until there are `count`, and makes that the `expected_count` of the source. */
void group_fixture_expect_sinks(struct group_fixture *fixture, uint32_t count);

void group_fixture_start_sender(struct group_fixture *fixture);

/* Runs until the source is done, stops the sender, and runs one more minute. Returns the time
 * that the source took. */
uint64_t group_fixture_run_until_done(struct group_fixture *fixture);

/* The same, and asserts success at the source and at every sink. */
uint64_t group_fixture_run_until_success(struct group_fixture *fixture);

void group_fixture_clear(struct group_fixture *fixture);
