/*
 * The output stage of one sender. It assigns sequence numbers, encrypts symbols, sends them in GSO
 * batches, polls the limiting receivers, and enforces their congestion windows and --rate.
 */
#pragma once

#include "group/receiver_table.h"
#include "group/record_batch.h"
#include "group/timers.h"

struct transmitter {
	struct record_batch batch;
	struct receiver_table receiver_table;
	size_t symbol_size;
	uint32_t expected_receiver_count; /* the highest --expect of any pipe */
	uint64_t advertised_rtt_ns;       /* in the last NOTICE */
	size_t active_pipe_count;         /* tx pipes that are neither suspended nor manifests */
	bool has_started_pipe;            /* other than a manifest */
	bool has_settled_origin;          /* its pipes must be woken, to close */

	/* Private. */
	union udp_address unicast_address;
	size_t gso_size;
	uint64_t last_poll_sequence;    /* `next_sequence` after the last poll */
	uint64_t last_notice_sequence;  /* `next_sequence` after the last NOTICE */
	struct rate_client rate_client; /* of --rate */
	struct rate_limiter pacer;      /* at the rate that congestion control allows */
	struct rate_client pacer_client;
	uint64_t pacing_interval_ns; /* between two datagrams; 0 unless a window is paced */
	size_t polled_awaited_count; /* the `awaited_count` of the survey at its last poll */
	struct backoff poll_backoff; /* runs while a congestion window is full */
};

/*
 * Initializes a zeroed `transmitter`. `destination`, which is copied, is nullptr for the group
 * address. `task` is woken to call transmitter_flush_output().
 */
void transmitter_init(struct transmitter *transmitter, struct group_state *group, struct task *task,
		      const union udp_address *destination);
void transmitter_clear(struct transmitter *transmitter);

/* Returns how many symbols may be sent now. If that is 0, the task is woken when it may change. */
[[nodiscard]] unsigned transmitter_poll_quota(struct transmitter *transmitter);

/* Sets `sequence` and `is_poll` of `symbol`, and queues it. Flush before the task returns. */
void transmitter_send_symbol(struct transmitter *transmitter, struct symbol *symbol);

/* Sends the queued symbols, and then the queued records. */
void transmitter_flush_output(struct transmitter *transmitter);

/* Returns the number of known or expected receivers, whichever is greater. */
uint32_t transmitter_get_group_size(const struct transmitter *transmitter);

/* Returns the interval of a periodic record of each pipe, which grows with their number. */
uint64_t transmitter_get_heartbeat_ns(const struct transmitter *transmitter);

/* Returns the maximum interval between the PROGRESS records of a receiver. */
uint64_t transmitter_get_keepalive_ns(const struct transmitter *transmitter);

/* Returns the initial retransmission timeout of a poll. */
uint64_t transmitter_get_retry_interval(const struct transmitter *transmitter);
