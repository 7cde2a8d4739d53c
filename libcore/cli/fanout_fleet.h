/* The hosts of one run of vpipe-fanout: when each logs in, and what its result is. */
#pragma once

#include "base/host_list.h"
#include "cli/fanout_session.h"

/* QUEUED -> LOGGING_IN -> RUNNING -> DONE. Any of the first three -> FAILED; a retry -> QUEUED. */
enum fleet_host_state : uint8_t {
	HOST_QUEUED,
	HOST_LOGGING_IN,
	HOST_RUNNING,
	HOST_DONE,
	HOST_FAILED,
	HOST_STATE_COUNT,
};

struct fleet_host {
	char *name;
	enum fleet_host_state state;
	uint64_t start_ns;
	uint64_t input_bytes;

	/* Private. */
	struct task task;
	struct fanout_fleet *fleet;
	struct fanout_session *session; /* or nullptr */
	STAILQ_ENTRY(fleet_host) queue_entry;
	unsigned attempt_count;
	bool was_logged_in;
};

struct fanout_fleet {
	struct fleet_host *hosts;
	size_t host_count;
	size_t state_counts[HOST_STATE_COUNT];
	size_t connected_count; /* hosts that have logged in, whatever their state is now */

	/* Private. */
	struct fanout_session_context *context;
	struct transfer_table *transfers;
	struct task *owner;
	STAILQ_HEAD(, fleet_host) queue;
	size_t session_count;
	uint64_t max_login_count;
};

/* Returns how many sessions the descriptor limit allows at one time. */
size_t fanout_fleet_get_max_sessions();

/* `names` and `context` must outlive `fleet`. The program's main task is woken by each change. */
void fanout_fleet_init(struct fanout_fleet *fleet, struct program *program,
		       const struct host_list *names, struct fanout_session_context *context);

/* Starts the logins that are due. Returns whether every host has its result and is disconnected. */
[[nodiscard]] bool fanout_fleet_update(struct fanout_fleet *fleet);

/* Disconnects every host. Those without a result fail with `reason`, which is not logged. */
void fanout_fleet_abort(struct fanout_fleet *fleet, const char *reason);

/* Returns the hosts in `state` as ranges, for free(). */
[[nodiscard]] char *fanout_fleet_fold_hosts(const struct fanout_fleet *fleet,
					    enum fleet_host_state state);

/* No host may be connected. */
void fanout_fleet_clear(struct fanout_fleet *fleet);
