/*
 * A manifest: the names of the pipes that one run of a sender opens, and the state of each pipe in
 * this process. It is passive; pipe/manifest_table.h exchanges it with other programs.
 *
 * A pipe is *closed* once it can no longer be offered downstream: the upstream hop has closed it,
 * and no copy of it is in this process. A subscribed pipe that closes unreceived is missing.
 */
#pragma once

#include "base/slice.h"
#include "pipe/info.h"

enum manifest_record_type : uint8_t {
	MANIFEST_RECORD_NAME = 1,      /* empty if access is denied: no receiver waits for it */
	MANIFEST_RECORD_ADDRESSEE = 2, /* a name that a relay routes as the id of one receiver */
	MANIFEST_RECORD_CLOSED = 3,
	MANIFEST_RECORD_ERROR = 4, /* the text is the reason why an upstream hop failed */
};

constexpr size_t MANIFEST_RECORD_HEADER_SIZE = 6;
constexpr size_t MANIFEST_SEGMENT_CAPACITY = 4 << 10;

struct manifest_record {
	enum manifest_record_type type; /* unknown types are ignored */
	uint32_t index;
	const char *text;
};

void manifest_encode_record(struct writer *writer, const struct manifest_record *record);

/* `record->text` points into `text`. */
[[nodiscard]] enum decode_result manifest_decode_record(struct reader *reader,
							struct manifest_record *record,
							char text[static MAX_REASON_LENGTH + 1]);

struct manifest_entry {
	uint32_t reference_count : 24; /* copies of the pipe in this process */
	bool is_named : 1;
	bool is_unsubscribed : 1;
	bool is_received : 1;
	bool is_closed_upstream : 1;
	bool is_closed : 1;
	bool is_resolved : 1; /* received, unsubscribed or closed */
};

/* Other modules only read the fields. */
struct manifest {
	struct manifest_entry *entries;
	uint32_t pipe_count;
	uint32_t received_count;
	uint32_t resolved_count;
	uint32_t closed_count;
	size_t reference_count;
	char *error; /* the first upstream failure, or nullptr */

	/* The records for downstream hops, encoded. Each segment holds only complete records. */
	struct slice *segments;
	size_t segment_count;
	struct slice unflushed;
};

/* The pipes of a manifest that a receiver has not received. */
struct manifest_summary {
	uint32_t subscribed_count; /* named and subscribed */
	uint32_t missing_count;    /* subscribed and not received */
	uint32_t unnamed_count;    /* possibly missing: their names did not arrive */
};

struct manifest_visitor {
	void (*visit)(struct manifest_visitor *visitor, const char *name);
};

void manifest_init(struct manifest *manifest, uint32_t pipe_count);
void manifest_clear(struct manifest *manifest);

/* In the functions below, an index must be less than `pipe_count`. */

/* `record` is a NAME or an ADDRESSEE for an entry that is not yet named. */
void manifest_add_name(struct manifest *manifest, const struct manifest_record *record,
		       bool is_subscribed);

/* Only the first `error` is kept. */
void manifest_set_error(struct manifest *manifest, const char *error);

void manifest_acquire_entry(struct manifest *manifest, uint32_t index);
void manifest_release_entry(struct manifest *manifest, uint32_t index);
void manifest_mark_received(struct manifest *manifest, uint32_t index);
void manifest_mark_closed_upstream(struct manifest *manifest, uint32_t index);

/* Moves the unflushed records, if any, into a new segment. */
void manifest_flush_records(struct manifest *manifest);

[[nodiscard]] struct manifest_summary manifest_summarize(const struct manifest *manifest);

/* Visits the name of each missing pipe, in index order. The records must have been flushed. */
void manifest_visit_missing(const struct manifest *manifest, struct manifest_visitor *visitor);
