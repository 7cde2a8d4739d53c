/*
 * A flow is one direction of one pipe on one link or group, as reconstructed from a capture: its
 * position, its result, and the time that it spent waiting for each cause.
 */
#pragma once

#include "base/lru_map.h"
#include "dump/range_set.h"
#include "dump/time_series.h"
#include "pipe/chunk.h"

/* Names one end of a link, a member of a group, or a group. Owns both strings. */
struct host_label {
	char *address;   /* nullptr in a saved stream */
	char *node_name; /* nullptr until the capture shows it */
};

/* Not escaped. */
struct label_text {
	char text[2 * MAX_NAME_LENGTH];
};

struct flow_key {
	const struct host_label *sender; /* compared by address */
	uint32_t pipe_id;                /* the pipe number as encoded in the sender's frames */
};

struct flow {
	struct lru_entry entry;
	struct flow_key key;
	TAILQ_ENTRY(flow) list_entry;
	void (*clear_private)(struct flow *flow); /* of the enclosing struct; may be nullptr */
	struct budget *range_budget;
	const struct host_label *receiver;
	const struct host_label *blocking_hosts[WAIT_NONE]; /* in a group: the last, by cause */

	char *name; /* nullptr if the capture began too late */
	uint32_t pipe_number;
	struct id uuid;
	enum pipe_kind kind;
	struct file_metadata file_metadata;
	bool is_directory;
	uint8_t unsupported_attribute; /* a critical type, or 0 */
	bool has_info;                 /* its OPEN or OFFER was captured */
	bool is_reverse;               /* the reverse direction of a duplex pipe */
	bool is_in_group;
	bool is_best_effort;
	bool has_reverse_path; /* so a result is expected */

	uint64_t start_ns;
	uint64_t last_update_ns; /* `wait_stats` covers the time up to this */
	bool has_position;
	uint64_t start_offset; /* the lowest position in the capture */
	struct extent position;
	struct range_set captured_ranges;
	bool has_skipped;           /* data that the receivers had kept from an earlier transfer */
	uint64_t skipped_bytes;     /* 0 if the capture lacks the SEEK */
	uint64_t hole_bytes;        /* of those captured */
	uint64_t repair_count;      /* retransmitted segments and frames, or repair datagrams */
	uint64_t connection_rtt_ns; /* of a link that has one connection; else 0 */
	uint64_t data_frame_count;
	uint64_t paced_frame_count; /* of those, how many the sender's --rate limited */

	/* Independent of each other, since a capture may miss any frame. */
	bool is_in_join_phase;
	bool has_ended;
	bool is_aborted; /* by the sender */
	bool is_closed;  /* no further frame or record will refer to it */
	int exit_status;
	uint32_t joined_count, declined_count, confirmed_count;
	char *reason; /* of the first failure, as sent by a peer; or nullptr */

	enum wait_cause wait_cause;
	struct wait_stats wait_stats;
	struct time_series time_series;

	/* Private to extractor.c. */
	struct extraction *extraction;
	bool is_extraction_attempted;
};

enum flow_result {
	FLOW_RESULT_UNFINISHED,
	FLOW_RESULT_UNCONFIRMED, /* all data was sent, but the capture has no result */
	FLOW_RESULT_COMPLETE,
	FLOW_RESULT_FAILED,
	FLOW_RESULT_DECLINED,
};

/* Returns "far (10.0.0.2:7000)", or whichever of the two is known, or "-". */
struct label_text host_label_format(const struct host_label *label);
void host_label_clear(struct host_label *label);

/* Returns the pipe's name, or else "#NUMBER"; with " (back)" for a reverse direction. */
struct label_text flow_format_name(const struct flow *flow);

void flow_set_info(struct flow *flow, const struct pipe_info *info);

/* Records that the sender has reached `position`. */
void flow_advance_position(struct flow *flow, struct extent position);

/* Records that `chunk`, which begins at `position`, was captured. */
void flow_add_chunk(struct flow *flow, struct extent position, const struct chunk *chunk);

void flow_mark_ended(struct flow *flow, struct extent size, int exit_status);

/* Keeps a copy of the first `reason` only. `subscriber_name` may be nullptr. */
void flow_mark_failed(struct flow *flow, const char *subscriber_name, const char *reason);

/* Records the sender's abort, which flow_clear_superseded_failure() never clears. */
void flow_mark_aborted(struct flow *flow, const char *reason);

/* For after a receiver's restart: clears `reason` if every joined receiver has confirmed. */
void flow_clear_superseded_failure(struct flow *flow);

void flow_add_response(struct flow *flow, const struct response *response);

/* Attributes the time from `last_update_ns` to `now_ns` to `cause`. */
void flow_add_wait_time(struct flow *flow, enum wait_cause cause, uint64_t now_ns);

/* Sets the current `wait_cause`, and adds a sample to `time_series`. */
void flow_set_wait_cause(struct flow *flow, enum wait_cause cause);

/* Whether every known receiver has sent its result, or none is expected. */
bool flow_has_final_result(const struct flow *flow);

enum flow_result flow_get_result(const struct flow *flow);
const char *flow_get_result_name(const struct flow *flow);

/* Returns nullptr unless the result is FLOW_RESULT_FAILED. */
const char *flow_get_failure_reason(const struct flow *flow);

/* The bytes sent during the capture, and those of them that were not captured. */
uint64_t flow_get_byte_count(const struct flow *flow);
uint64_t flow_get_missing_bytes(const struct flow *flow);

uint64_t flow_get_duration_ns(const struct flow *flow);
uint64_t flow_get_rate(const struct flow *flow); /* in bytes per second */

void flow_clear(struct flow *flow);
