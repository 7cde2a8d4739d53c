/*
 * Redelivery through relays; see ATTEMPTS in vpipe-wire(5).
 *
 * A resumable sender retains the messages of a pipe, and sends them through relays in a series of
 * attempts. An attempt is an ordinary pipe with its own UUID, so a relay keeps no state between two
 * of them. A subscriber responds with RESPONSE_CONFIRM, skips the messages that it already has, and
 * joins the attempts into one pipe for its sink. Messages are indexed from the start of that pipe.
 */
#pragma once

#include "base/slice.h"
#include "base/units.h"
#include "pipe/info.h"

/* The most subscribers that one attempt can have. */
constexpr size_t ATTEMPT_MAX_SUBSCRIBERS = 8192;

/* How long either end of a redeliverable pipe may be absent under --resume=forever. */
constexpr uint64_t DEFAULT_ABSENCE_TIMEOUT_NS = 60 * MINUTE;

/* One subscriber in the start list of an attempt. */
struct start_entry {
	struct id subscriber_id;
	uint64_t message_index; /* the first that it needs */
	bool was_started;       /* it, or the subscriber that it replaces, was in an earlier list */
};

/* The start list names the subscribers that take part. START carries it. */
struct start_list {
	uint64_t first_message_index; /* of the attempt's data */
	size_t entry_count;
	struct reader entries;
};

/* Whether a pipe with `info` can be sent in attempts, or can be one. */
bool attempt_is_applicable(const struct pipe_info *info);

/* Returns false if `info` does not describe an attempt. */
[[nodiscard]] bool attempt_get_reference(const struct pipe_info *info,
					 struct attempt_reference *reference);

/* Returns the UUID of the attempt `number`, which counts from 1. */
struct id attempt_derive_uuid(const struct id *pipe_uuid, uint32_t number);

/* Returns a key that all attempts of one pipe share, even without their attempt reference. */
struct pipe_key attempt_get_common_key(const struct pipe_info *info);

/* Returns the encoded list, for the caller to release. */
struct slice start_list_encode(uint64_t first_message_index, const struct start_entry *entries,
			       size_t entry_count);

/* Returns false if `bytes` is not a valid list. `list` points into `bytes`. */
[[nodiscard]] bool start_list_decode(const struct slice *bytes, struct start_list *list);

/* Removes the first entry of `list` into `entry`. Returns false if there is none. */
[[nodiscard]] bool start_list_pop_entry(struct start_list *list, struct start_entry *entry);
