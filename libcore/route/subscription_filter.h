/*
 * The subscriptions of a restricted subscriber (pipe/principal.h), which gets only the names that
 * match both a subscription and its receive= patterns.
 *
 * Its routes never exceed its right, so that it attracts no other pipe from any relay. One pattern
 * cannot always express both conditions: for "web*" and receive=*.log, the route is "*.log", and
 * the filter tests "web*" when a pipe is offered.
 */
#pragma once

#include "pipe/principal.h"
#include "route/announcement.h"

/* Zero-initialized, it accepts every name. */
struct subscription_filter {
	struct pattern_set patterns;
	SLIST_HEAD(, filter_entry) entries;
	size_t count;
	bool has_wider_route; /* a route matches names that no subscription does */
};

/*
 * Adds `subscription`, and stores in `routes` what the routing table gets in its place. Returns
 * their number, which is 0 if `principal` may receive no name that it matches.
 */
[[nodiscard]] size_t subscription_filter_add(struct subscription_filter *filter,
					     const struct principal *principal,
					     const struct subscription *subscription,
					     struct subscription routes[static MAX_RIGHT_PATTERNS]);

/* Whether the subscriber has subscribed to `name`, which matches one of its routes. */
bool subscription_filter_matches(struct subscription_filter *filter, const char *name);

void subscription_filter_clear(struct subscription_filter *filter);
