/*
 * The subscriptions that the receivers in a relay's groups report, each until its TTL expires. They
 * serve discovery and --status. They create no routes, since a group is offered every pipe.
 */
#pragma once

#include "base/log.h"
#include "group/subscription_report.h"
#include "route/announcement.h"

/* Each receiver also has one of kind SUBSCRIPTION_GROUP, in group 0, which stands for its id. */
struct group_subscription {
	struct subscription subscription;
	uint64_t group_number; /* of the neighbour */
	struct id subscriber;
};

struct group_subscriptions {
	/* Called after `changed` has been added or has expired. */
	void (*on_change)(struct group_subscriptions *table,
			  const struct group_subscription *changed);
	struct log *log;
	struct task task;
	struct lru_map entries;
	bool has_logged_full;
};

/* The caller then sets `on_change`. */
void group_subscriptions_init(struct group_subscriptions *table, struct scheduler *scheduler,
			      struct log *log);
void group_subscriptions_clear(struct group_subscriptions *table);

/* Handles a response to the subscription query of neighbour `group_number`. */
void group_subscriptions_handle_report(struct group_subscriptions *table, uint64_t group_number,
				       const struct holding_record *report);

/* Returns one receiver that subscribes to `name`, or nullptr. */
const struct id *group_subscriptions_find_subscriber(struct group_subscriptions *table,
						     const char *name);
bool group_subscriptions_has_subscriber(struct group_subscriptions *table,
					const struct id *subscriber);

/*
 * Advances `cursor`, whose text is "" at first, to the next distinct name or pattern of a group,
 * and stores its `subscriber_count`. Returns false at the end.
 */
bool group_subscriptions_get_next(struct group_subscriptions *table,
				  struct group_subscription *cursor, size_t *subscriber_count);
