/*
 * Continuing a byte pipe after a restart; see KEPT PREFIXES in vpipe-wire(5).
 *
 * The pipe starts at offset 0 like any other. A subscriber that has kept a prefix of it consumes
 * nothing, and reports the digests of ever longer prefixes (session/prefix_reporter.h). The origin
 * compares them with those of its source (pipe/prefix_verifier.h), and then seeks to the end of
 * the longest prefix that every subscriber has. Links and relays count only the bytes that they
 * carry, so the seek concerns the two ends alone. In a group, each late receiver has a seek of its
 * own (group/late_admission.h).
 *
 * A prefix ends at a segment boundary, and its digest covers that of the previous prefix and the
 * last segment. The boundaries are fixed, so the origin reads its source once for all subscribers.
 *
 * Outside groups, a directory has the same reports and seek, but for a delta (pipe/delta.h).
 */
#pragma once

#include "base/digest.h"

/* Segments are made of blocks of this size. */
constexpr uint64_t PREFIX_BLOCK_SIZE = 64 << 10;

/* The size of the first segments. A pipe that is no longer than this is sent again. */
constexpr uint64_t PREFIX_MIN_SEGMENT_SIZE = 256 << 10;

/* The `kept_size` with which a subscriber joins, before it has examined its sink. */
constexpr uint64_t KEPT_SIZE_UNKNOWN = UINT64_MAX;

/* All zeroes is the empty prefix. */
struct prefix {
	uint64_t size;
	struct digest digest;
};

/* The value of RESPONSE_KEPT. For a delta, both sizes count units, and the digest is unused. */
struct kept_report {
	uint64_t kept_size;   /* the longest prefix that may follow; it never increases */
	struct prefix prefix; /* the previous one, or that and one more segment */
	const uint8_t *keys;  /* borrowed: those of the units since the previous report */
	uint8_t key_count;
};

/* The byte at `position` in the pipe is the first that follows `prefix` in the source. */
struct seek {
	uint64_t position; /* less than `prefix.size`; both are 0 if nothing is skipped */
	struct prefix prefix;
	bool is_delta; /* `prefix` is empty, and a delta of the whole source begins at `position` */
};

/* Whether the pipe is of use only with data that its subscriber has kept. */
static inline bool seek_needs_kept_data(const struct seek *seek)
{
	return seek->is_delta || seek->prefix.size > 0;
}

/* Returns the bytes of a prefix that the pipe does not carry. */
static inline uint64_t seek_get_skipped_bytes(const struct seek *seek)
{
	return seek->is_delta ? 0 : seek->prefix.size - seek->position;
}

/* Returns the end of the segment that begins at `offset`, in a source of `source_size` bytes. */
uint64_t prefix_get_segment_end(uint64_t offset, uint64_t source_size);

/* Whether the segment that begins at `offset` exists, and ends at or before `limit`. */
bool prefix_has_segment(uint64_t offset, uint64_t source_size, uint64_t limit);

/*
 * The digest of the prefix after `prefix`: begin, add the blocks of the segment in order, finish. A
 * block has PREFIX_BLOCK_SIZE bytes, except for the last of the source. A block of zeroes does not
 * count and need not be added, so a hole is not even read.
 */
[[nodiscard]] struct digest_state prefix_begin_segment(const struct prefix *prefix);
void prefix_add_block(struct digest_state state, uint64_t offset, const uint8_t *data, size_t size);
struct prefix prefix_finish_segment(struct digest_state state, uint64_t end_offset);

/* The prefixes of one source, in ascending order of size. Zero-initialize it. */
struct prefix_list {
	struct prefix *items;
	size_t count;
};

void prefix_list_append(struct prefix_list *list, const struct prefix *prefix);

/* Returns the longest prefix of at most `max_size` bytes, which may be the empty one. */
struct prefix prefix_list_find(const struct prefix_list *list, uint64_t max_size);

void prefix_list_clear(struct prefix_list *list);
