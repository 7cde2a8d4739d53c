/*
 * The receivers that one sender has heard from, with their congestion state. Only the limiting
 * receivers, at most MAX_LIMITING_RECEIVERS, reply to polls and bound the datagrams in flight; a
 * more congested receiver replaces the least congested of them. So the feedback for congestion
 * control does not grow with the group.
 *
 * A survey finds the narrow paths before the rate rises: after the first full window, the sender
 * pauses until every receiver has reported its delay and loss once.
 */
#pragma once

#include <sys/tree.h>

#include "group/congestion.h"
#include "group/network.h"
#include "group/record.h"

constexpr size_t SEND_TIME_COUNT = 16384;

/*
 * NEEDED  -> AWAITED  a survey starts, and the receiver is admitted
 * AWAITED -> DONE     it acknowledges a poll of the survey, or the survey times out
 */
enum survey_state : uint8_t { SURVEY_NEEDED, SURVEY_AWAITED, SURVEY_DONE };

struct survey {
	bool is_needed;          /* an admitted receiver is in SURVEY_NEEDED, and not limiting */
	size_t awaited_count;    /* 0 unless the survey is running */
	uint64_t start_sequence; /* that of the first poll */
	uint64_t deadline_ns;
};

/* The losses that one receiver had between two of its FEEDBACKs. */
struct loss_report {
	uint64_t start_sequence, end_sequence;
	uint32_t received_count;
};

struct remote_receiver {
	RB_ENTRY(remote_receiver) tree_entry;
	uint64_t tag;
	union udp_address host; /* the source of its first FEEDBACK, with port 0 */
	uint64_t first_feedback_ns;
	uint64_t last_feedback_ns;
	uint64_t acked_end;      /* one past the highest sequence number that it has reported */
	uint32_t received_count; /* up to `acked_end`, within SEQUENCE_MASK */
	struct congestion congestion;
	size_t reference_count;     /* from pipe_receiver entries, which prevent its eviction */
	size_t admitted_pipe_count; /* those of them that are admitted */
	size_t reliable_pipe_count; /* those of them that are neither best-effort nor manifests */
	enum survey_state survey_state;
	bool is_exempt;    /* too slow for its best-effort pipes, so it must not limit them */
	bool is_limiting;  /* it is in the `limiting` array */
	bool has_left;     /* it has sent LEAVE */
	bool was_deferred; /* from any pipe, which is logged only once */
};

/* All zeroes is an empty table. */
struct receiver_table {
	RB_HEAD(remote_receiver_tree, remote_receiver) receivers;
	size_t count;
	struct remote_receiver *limiting[MAX_LIMITING_RECEIVERS];
	size_t limiting_count;
	bool has_limiting_changed; /* since the last PACERS */
	uint64_t next_sequence;
	uint64_t window_limited_sequence; /* `next_sequence` when a window last delayed data */
	struct survey survey;
	struct loss_report last_loss_report;
	double loss_correlation; /* the smoothed share of loss reports equal to the previous */
	uint32_t send_times_us[SEND_TIME_COUNT]; /* a ring, by sequence number */
};

/* No pipe may still refer to a receiver. */
void receiver_table_clear(struct receiver_table *table);

/* Returns the sequence number for a datagram that is sent at `now_ns`, within SEQUENCE_MASK. */
uint32_t receiver_table_assign_sequence(struct receiver_table *table, uint64_t now_ns);

/* Records a FEEDBACK, and returns the entry for `tag`; nullptr if a new one does not fit. */
[[nodiscard]] struct remote_receiver *
receiver_table_handle_feedback(struct receiver_table *table, uint64_t tag,
			       const struct feedback *feedback, size_t datagram_size,
			       uint64_t now_ns);

/* Returns the entry for `tag`, or nullptr. */
struct remote_receiver *receiver_table_find_receiver(struct receiver_table *table, uint64_t tag);

/* Makes `receiver`, which has just sent a FEEDBACK, a limiting receiver if it qualifies. */
void receiver_table_update_limiting(struct receiver_table *table, struct remote_receiver *receiver);

/* Demotes the limiting receivers that have no pipe or have timed out. */
void receiver_table_prune_limiting(struct receiver_table *table, uint64_t now_ns);

/* Demotes and exempts each bottleneck receiver that has only best-effort pipes. */
void receiver_table_exempt_bottlenecks(struct receiver_table *table);

/* Whether `receiver` is exempt, and loses so much that repairs would only add to its overload. */
bool remote_receiver_is_overrun(const struct remote_receiver *receiver);

/* Starts a survey if one is needed, and returns whether it did. Call it when a window is full. */
[[nodiscard]] bool receiver_table_start_survey(struct receiver_table *table, uint64_t now_ns);

/* Returns whether a survey is running. Ends one that has timed out. */
[[nodiscard]] bool receiver_table_poll_survey(struct receiver_table *table, uint64_t now_ns);

/* Returns the next receiver that the survey awaits, or nullptr. Pass nullptr for the first. */
struct remote_receiver *receiver_table_get_next_awaited(struct receiver_table *table,
							struct remote_receiver *receiver);

/* Frees the unreferenced entries whose last FEEDBACK was before `cutoff_ns`. */
void receiver_table_evict_idle(struct receiver_table *table, uint64_t cutoff_ns);

/* Returns how many more datagrams the windows of the limiting receivers allow. */
uint32_t receiver_table_get_send_quota(const struct receiver_table *table);

/* Return the smallest window, longest round trip and longest pacing interval of those. */
uint32_t receiver_table_get_min_window(const struct receiver_table *table);
uint64_t receiver_table_get_max_rtt(const struct receiver_table *table);
uint64_t receiver_table_get_pacing_interval(const struct receiver_table *table);

/* Estimates the worst independent loss among the limiting receivers, out of `datagram_count`. */
unsigned receiver_table_estimate_losses(const struct receiver_table *table,
					unsigned datagram_count);

/* Whether the path to `receiver` limits the rate of the other receivers. */
bool receiver_table_is_bottleneck(const struct receiver_table *table,
				  const struct remote_receiver *receiver);
