/* A memory or disk limit that many users, such as pipes, share. */
#pragma once

#include <stdint.h>

struct budget {
	uint64_t max_bytes;
	uint64_t used_bytes;
	uint64_t user_count;      /* users with a nonzero charge */
	uint64_t aggregate_bytes; /* the part of `used_bytes` that is charged to aggregate users */
};

uint64_t budget_get_available(const struct budget *budget);

/*
 * Returns the total that a user who is charged `charged_bytes` may use: an equal share, and at most
 * half of what the other users leave. So users that never release anything cannot exhaust the
 * budget.
 */
uint64_t budget_get_fair_share(const struct budget *budget, uint64_t charged_bytes);

/* Sets one user's charge, which that user stores in `*charged_bytes`, to `new_bytes`. */
void budget_charge(struct budget *budget, uint64_t *charged_bytes, uint64_t new_bytes);

/*
 * An aggregate user holds the data of many other users, as the retransmit queue of a link does for
 * its pipes, so an equal share would shrink with each of them. Returns the total that one who is
 * charged `charged_bytes` may use: half of what the other aggregate users leave, if it is
 * available.
 */
uint64_t budget_get_aggregate_share(const struct budget *budget, uint64_t charged_bytes);

/*
 * Like budget_get_fair_share(), for a user whose data may pass to an aggregate user. It leaves them
 * a quarter of the budget: users that filled all of it could hardly drain.
 */
uint64_t budget_get_upstream_share(const struct budget *budget, uint64_t charged_bytes);

/* Like budget_charge(), for an aggregate user. */
void budget_charge_aggregate(struct budget *budget, uint64_t *charged_bytes, uint64_t new_bytes);
