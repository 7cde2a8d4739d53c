/*
 * The token bucket of --rate, which all links and groups of a program share. Its clients are
 * served round-robin, one quantum each.
 *
 * Paced data waits for rate_client_poll_quota(). Unpaced data, such as an acknowledgement, is sent
 * at once and becomes a debt, which idle time or later paced data repays. Repayment takes at most
 * half of the rate, so neither kind starves the other.
 */
#pragma once

#include <stddef.h>

#include "base/scheduler.h"

struct rate_limiter {
	uint64_t rate; /* bytes per second; 0 for no limit */

	/* Private. */
	struct task task;
	TAILQ_HEAD(, rate_client) waiters;
	const struct rate_client *current_client; /* of the round-robin; or nullptr */
	uint64_t current_client_bytes;            /* sent since it became current */
	uint64_t next_send_ns;                    /* when paced data is next allowed */
	uint64_t debt_ns;
	uint64_t last_wait_ns;  /* when a client last stopped waiting; or 0 */
	uint64_t busy_since_ns; /* the end of the latest pause that left some of the rate unused */
};

/* One sender. */
struct rate_client {
	struct rate_limiter *limiter;

	/* Private. */
	struct task *task;
	TAILQ_ENTRY(rate_client) entry;
	uint64_t max_burst_ns;
	bool is_waiting;
};

/* Leaves `rate` as it is. A limiter without clients holds no resource. */
void rate_limiter_init(struct rate_limiter *limiter, struct scheduler *scheduler);

/*
 * `task` is woken when `client` may send. After a late timer or an idle period, the client may
 * catch up on at most `max_burst_ns` of the rate.
 */
void rate_client_init(struct rate_client *client, struct rate_limiter *limiter, struct task *task,
		      uint64_t max_burst_ns);
void rate_client_clear(struct rate_client *client);

/*
 * Returns how many paced bytes `client` may send now; its last unit may exceed that. Returns
 * UINT64_MAX without a limit. After a result of 0 its task is woken when it may send again.
 */
[[nodiscard]] uint64_t rate_client_poll_quota(struct rate_client *client);

void rate_limiter_record_paced(struct rate_limiter *limiter, uint64_t bytes);
void rate_limiter_record_unpaced(struct rate_limiter *limiter, uint64_t bytes);

/* Whether `bytes` of urgent data may be sent unpaced, without too large a burst. */
bool rate_limiter_can_borrow(const struct rate_limiter *limiter, uint64_t bytes);

/* Returns the largest unit of paced data that keeps bursts short; SIZE_MAX without a limit. */
size_t rate_limiter_get_quantum(const struct rate_limiter *limiter);

/* Whether the rate has been fully used for 100 ms, and a client waited in the last 100 ms. */
bool rate_limiter_is_limiting(const struct rate_limiter *limiter);
