/* The pipes that this program sends or receives: their progress, outcomes and exit status. */
#pragma once

#include "base/log.h"
#include "pipe/result_tracker.h"

constexpr char SENDER_INTERRUPTED[] = "the sender was interrupted";
constexpr char RECEIVER_INTERRUPTED[] = "the receiver was interrupted";

enum transfer_direction { TRANSFER_SEND, TRANSFER_RECEIVE };

/* An active pipe. Its send tracker or delivery embeds and updates it. */
struct transfer {
	TAILQ_ENTRY(transfer) entry;
	const struct pipe *pipe;
	const struct result_tracker *results; /* nullptr when receiving */
	uint64_t start_ns;
	uint64_t data_start_ns;  /* the end of the join phase */
	uint64_t first_end_ns;   /* when a sent pipe had first both started and ended, or NEVER */
	uint64_t progress_ns;    /* when `pipe` last had data dequeued */
	uint64_t progress_bytes; /* dequeued by then */
	enum transfer_direction direction;
	enum wait_reason wait_reason;
};

/* The result of one pipe at one receiver. */
struct transfer_outcome {
	const struct pipe_info *info;
	const char *node_name; /* the receiver of a sent pipe, or else the sender; "" if unknown */
	uint64_t bytes;
	uint64_t duration_ns;
	const char *error; /* nullptr if the pipe is complete */
	int status;        /* of a command, or STATUS_NONE */
};

struct transfer_observer {
	void (*record_outcome)(struct transfer_observer *observer,
			       const struct transfer_outcome *outcome);
};

/* Over the pipes that were delivered through a group or a relay. */
struct confirmation_counts {
	uint64_t pipe_count;
	uint32_t min_receiver_count;
	uint32_t max_receiver_count;
};

/* Consecutive pipes that failed with one error, of which only the first few are logged. */
struct failure_burst {
	char error[256];
	uint64_t pipe_count; /* 0 if there is no burst */
	uint64_t end_ns;
};

struct transfer_table {
	struct scheduler *scheduler;
	struct log *log;
	struct transfer_observer *observer; /* or nullptr */
	struct task *idle_task;             /* woken when the last active pipe ends; or nullptr */
	struct task *display_task; /* woken when `has_terminal_output` is set; or nullptr */
	TAILQ_HEAD(, transfer) active;
	size_t active_count;
	size_t queued_count;       /* files whose pipes are still to be opened */
	bool has_terminal_output;  /* a sink may have written to the user's terminal */
	bool peer_prints_failures; /* of pipes, from link_peer_prints_failures() */
	bool is_delegated;         /* another process has the link, and reports its pipes */
	uint64_t ended_count;      /* pipes */
	uint64_t ended_bytes;
	uint64_t ended_skipped_bytes; /* kept from an earlier transfer, and so part of no rate */
	uint64_t error_count;
	struct confirmation_counts confirmations;
	struct failure_burst failure_burst;
	int command_status; /* of a failed `-- COMMAND`, or of the process that has the link */
};

void transfer_table_init(struct transfer_table *table, struct scheduler *scheduler,
			 struct log *log);

/* Initializes `transfer`. `results` is nullptr for a received pipe. */
void transfer_table_add(struct transfer_table *table, struct transfer *transfer,
			const struct pipe *pipe, const struct result_tracker *results);

/* Sets `wait_reason`, and `progress_ns` if data was dequeued since the last call. */
void transfer_update_status(struct transfer *transfer, enum wait_reason wait_reason,
			    uint64_t now_ns);

/* Returns the receivers of a sent pipe that have confirmed it, as they count for --expect. */
uint32_t transfer_count_confirmed(const struct transfer *transfer);

/* Likewise, those that have joined; with further passes, except the silent and the failed ones. */
uint32_t transfer_count_present(const struct transfer *transfer);

/* Passes `outcome` to the observer, after setting its `info` and `duration_ns`. */
void transfer_table_record_outcome(struct transfer_table *table, const struct transfer *transfer,
				   struct transfer_outcome outcome);

/* Logs `error`, unless it is nullptr. It sets the exit status, except for a duplex pipe. */
void transfer_table_remove(struct transfer_table *table, struct transfer *transfer,
			   const char *error);

/* Logs how many failures of the current burst were omitted, if any were, and ends the burst. */
void transfer_table_end_failure_burst(struct transfer_table *table);

/* For `idle_task`: does the same once the burst has timed out. */
void transfer_table_poll_failure_burst(struct transfer_table *table);

/* Counts a delivered pipe that `receiver_count` receivers confirmed, unless that is 0. */
void transfer_table_count_confirmations(struct transfer_table *table, uint32_t receiver_count);

/* Logs one line with how many receivers confirmed those pipes, if there are any. */
void transfer_table_log_confirmations(const struct transfer_table *table);

/* Other output may reach the terminal from now on, so the progress bar must be removed. */
void transfer_table_mark_terminal_output(struct transfer_table *table);

/* Logs an error, and makes the exit status 1. */
void transfer_table_report_error(struct transfer_table *table, const char *format, ...)
	PRINTF_LIKE(2, 3);

/* Counts a failure of `subject` that the peer prints to the same stderr. Only -v logs it here. */
void transfer_table_add_peer_printed_failure(struct transfer_table *table, const char *subject,
					     const char *error);

/* Logs that the pipe `name` is complete, and no longer counts its `failure_count` failures. */
void transfer_table_retract_failures(struct transfer_table *table, const char *name,
				     uint64_t failure_count);

/* Returns 1 after any error, and otherwise `command_status`. */
[[nodiscard]] int transfer_table_get_exit_status(const struct transfer_table *table);
