/* A simulated fan-out: the real distributor and agents, with simulated logins, paths and commands.
 */
#pragma once

#include "fanout/agent.h"
#include "fanout/distributor.h"
#include "support/sim_connection.h"

enum fanout_fault : uint8_t {
	/* The host must succeed. */
	FAULT_NONE,
	FAULT_NO_AGENT,
	FAULT_PORT_REFUSED,
	FAULT_PORT_DROPPED,
	FAULT_ONLY_SSH,   /* it can neither accept nor make a connection */
	FAULT_FEED_RESET, /* its connections to other hosts, at `fault_offset` */
	FAULT_FEED_BLACKHOLE,
	FAULT_SLOW_COMMAND,
	FAULT_SLOW_DOWNLINK,
	FAULT_SLOW_UPLINK,
	/* The host must fail; all but the first two at `fault_offset`. */
	FAULT_LOGIN_REFUSED,
	FAULT_LOGIN_HANGS,
	FAULT_CRASH,
	FAULT_BLACKHOLE,
	FAULT_COMMAND_FAILS,
	FAULT_COMMAND_STALLS,
	FAULT_COUNT,
};

struct fleet_host {
	/* The test may set these before fanout_fixture_run(). */
	enum fanout_fault fault;
	uint64_t fault_offset; /* of the command */
	uint64_t login_delay_ns;
	uint64_t command_rate; /* bytes per second, or 0 */

	/* The outcome. */
	char *error;        /* as the operator reports it, or nullptr */
	uint64_t finish_ns; /* since the start, when the operator had the result; or 0 */
	bool has_seen_eof;

	/* Private. */
	struct fanout_fixture *fixture;
	struct agent_system system;
	struct engine_context engine;
	struct task login_task, command_task;
	char name[sizeof("host65535")];
	struct fanout_host *handle;
	struct agent *agent;
	struct sim_connection *ssh;
	struct task *listener;
	struct key listener_key;
	struct connection **backlog;
	size_t backlog_count;
	struct pipe *input;
	uint64_t next_read_ns, fault_ns;
	bool has_logged_in, has_fault_occurred, is_killed, is_done;
};

struct fanout_fixture {
	/* The test may set these before fanout_fixture_run(). */
	struct fleet_host *hosts;
	uint64_t window_bytes;
	uint64_t path_rate;          /* of each connection, in bytes per second */
	uint64_t path_delay_ns;      /* one way */
	uint64_t operator_rate;      /* --rate, which stands for the operator's uplink */
	uint64_t archive_bytes;      /* the limit of the operator's archive */
	uint64_t input_error_offset; /* or NEVER */
	uint8_t compression_level;
	bool is_archive_corrupt;

	/* The outcome. */
	uint64_t operator_bytes; /* on all ssh connections */
	uint64_t peak_heap_bytes;
	size_t feed_connection_count;

	/* Private. */
	struct scheduler scheduler;
	struct random *random;
	struct log log;
	struct engine_context engine;
	struct task input_task;
	struct slice pattern; /* the input repeats it */
	uint64_t input_size;
	struct pipe *input;
	struct replay_archive archive;
	uint64_t archive_start, archive_end;
	struct distributor *distributor;
	size_t host_count, running_count;
	LIST_HEAD(, fleet_connection) connections;
};

/* Hosts log in 10 ms apart, and have no fault. */
void fanout_fixture_init(struct fanout_fixture *fixture, struct random *random, size_t host_count,
			 uint64_t input_size);

/*
 * Runs until the operator and every agent have finished. It asserts that each command reads only
 * the input, and that it sees end of file only after all of it.
 */
void fanout_fixture_run(struct fanout_fixture *fixture);

/* Asserts that exactly the hosts with a fatal fault have failed, each with its cause. */
void fanout_fixture_check_results(const struct fanout_fixture *fixture);

/* Returns when the last host with FAULT_NONE had its result. */
uint64_t fanout_fixture_get_healthy_finish_ns(const struct fanout_fixture *fixture);

void fanout_fixture_clear(struct fanout_fixture *fixture);
