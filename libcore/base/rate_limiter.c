#include "base/rate_limiter.h"

#include "base/memory.h"
#include "base/units.h"

/* At a low rate a quantum lasts longer, so that frame headers remain a small part of it. */
constexpr uint64_t MIN_QUANTUM_NS = 5 * MILLISECOND;
constexpr uint64_t MAX_QUANTUM_NS = 30 * MILLISECOND;
constexpr uint64_t EFFICIENT_QUANTUM_BYTES = 8 * KIB;
constexpr uint64_t MIN_QUANTUM_BYTES = 16;
constexpr uint64_t MAX_BORROW_NS = 30 * MILLISECOND;
/* Acknowledgements alone can exceed a low rate. That must not slow later data indefinitely. */
constexpr uint64_t MAX_DEBT_NS = SECOND;
/* A sender that a window limits waits for the rate too, but only in bursts between pauses. */
constexpr uint64_t MIN_LIMITING_TIME_NS = 100 * MILLISECOND;
constexpr uint64_t LIMITING_HOLD_TIME_NS = 100 * MILLISECOND;

static uint64_t convert_to_ns(const struct rate_limiter *limiter, uint64_t bytes)
{
	return (uint64_t)((double)bytes * (double)SECOND / (double)limiter->rate);
}

static uint64_t convert_to_bytes(const struct rate_limiter *limiter, uint64_t duration_ns)
{
	return (uint64_t)((double)limiter->rate * (double)duration_ns / (double)SECOND);
}

size_t rate_limiter_get_quantum(const struct rate_limiter *limiter)
{
	if (limiter->rate == 0)
		return SIZE_MAX;
	uint64_t bytes = CLAMP(EFFICIENT_QUANTUM_BYTES, convert_to_bytes(limiter, MIN_QUANTUM_NS),
			       convert_to_bytes(limiter, MAX_QUANTUM_NS));

	return (size_t)CLAMP(bytes, MIN_QUANTUM_BYTES, SIZE_MAX);
}

static bool has_quantum_left(const struct rate_limiter *limiter, const struct rate_client *client)
{
	return client == limiter->current_client &&
	       limiter->current_client_bytes < rate_limiter_get_quantum(limiter);
}

static void remove_waiter(struct rate_limiter *limiter, struct rate_client *client)
{
	TAILQ_REMOVE(&limiter->waiters, client, entry);
	client->is_waiting = false;
	limiter->last_wait_ns = task_get_time(&limiter->task);
}

static void rate_limiter_run_task(struct task *task)
{
	struct rate_limiter *limiter = CONTAINER_OF(task, struct rate_limiter, task);
	struct rate_client *client = TAILQ_FIRST(&limiter->waiters);

	if (!client || !task_poll_deadline(task, limiter->next_send_ns))
		return;
	remove_waiter(limiter, client);
	if (!has_quantum_left(limiter, client))
		limiter->current_client_bytes = 0;
	limiter->current_client = client;
	task_wake(client->task);
	/* The client may have nothing left to send, so the next one is considered after its run. */
	if (!TAILQ_EMPTY(&limiter->waiters))
		task_wake(task);
}

void rate_limiter_init(struct rate_limiter *limiter, struct scheduler *scheduler)
{
	*limiter = (struct rate_limiter){ .rate = limiter->rate };
	task_init(&limiter->task, scheduler, rate_limiter_run_task);
	TAILQ_INIT(&limiter->waiters);
}

void rate_client_init(struct rate_client *client, struct rate_limiter *limiter, struct task *task,
		      uint64_t max_burst_ns)
{
	*client = (struct rate_client){ limiter, task, .max_burst_ns = max_burst_ns };
}

void rate_client_clear(struct rate_client *client)
{
	struct rate_limiter *limiter = client->limiter;

	if (client->is_waiting)
		remove_waiter(limiter, client);
	if (limiter->current_client == client)
		limiter->current_client = nullptr;
	if (TAILQ_EMPTY(&limiter->waiters))
		task_cancel(&limiter->task);
}

/* Returns the time before `end_ns` in which the rate has not been used. */
static uint64_t get_idle_ns(const struct rate_limiter *limiter, uint64_t end_ns)
{
	return end_ns - MIN(end_ns, limiter->next_send_ns);
}

/* Returns the debt that remains once the idle time before `end_ns` has repaid what it can. */
static uint64_t get_debt_ns(const struct rate_limiter *limiter, uint64_t end_ns)
{
	return limiter->debt_ns - MIN(limiter->debt_ns, get_idle_ns(limiter, end_ns));
}

uint64_t rate_client_poll_quota(struct rate_client *client)
{
	struct rate_limiter *limiter = client->limiter;

	if (limiter->rate == 0)
		return UINT64_MAX;
	if (client->is_waiting)
		return 0;
	uint64_t now_ns = task_get_time(&limiter->task);
	uint64_t burst_start_ns = now_ns - MIN(now_ns, client->max_burst_ns);
	bool is_current = has_quantum_left(limiter, client);

	/* A timer that fires late does not end the busy period. */
	if (burst_start_ns > MAX(limiter->next_send_ns, limiter->last_wait_ns))
		limiter->busy_since_ns = now_ns;
	limiter->debt_ns = get_debt_ns(limiter, burst_start_ns);
	limiter->next_send_ns = MAX(limiter->next_send_ns, burst_start_ns);
	if (limiter->next_send_ns <= now_ns && (is_current || TAILQ_EMPTY(&limiter->waiters)))
		return convert_to_bytes(limiter, now_ns - limiter->next_send_ns) + 1;
	if (is_current)
		TAILQ_INSERT_HEAD(&limiter->waiters, client, entry);
	else
		TAILQ_INSERT_TAIL(&limiter->waiters, client, entry);
	client->is_waiting = true;
	if (task_poll_deadline(&limiter->task, limiter->next_send_ns))
		task_wake(&limiter->task);
	return 0;
}

void rate_limiter_record_paced(struct rate_limiter *limiter, uint64_t bytes)
{
	if (limiter->rate == 0)
		return;
	uint64_t duration_ns = convert_to_ns(limiter, bytes);
	uint64_t repaid_ns = MIN(limiter->debt_ns, duration_ns);

	limiter->debt_ns -= repaid_ns;
	limiter->next_send_ns += duration_ns + repaid_ns;
	limiter->current_client_bytes += bytes;
}

void rate_limiter_record_unpaced(struct rate_limiter *limiter, uint64_t bytes)
{
	if (limiter->rate == 0 || bytes == 0)
		return;
	uint64_t now_ns = task_get_time(&limiter->task);
	uint64_t debt_ns = limiter->debt_ns + convert_to_ns(limiter, bytes);
	/* Time that was unused before the latest MAX_BORROW_NS repays only the earlier debt. */
	uint64_t expired_ns = get_idle_ns(limiter, now_ns - MIN(now_ns, MAX_BORROW_NS));

	limiter->next_send_ns += expired_ns;
	limiter->debt_ns = MIN(debt_ns - MIN(limiter->debt_ns, expired_ns), MAX_DEBT_NS);
}

bool rate_limiter_can_borrow(const struct rate_limiter *limiter, uint64_t bytes)
{
	if (limiter->rate == 0)
		return true;
	uint64_t now_ns = task_get_time(&limiter->task);
	uint64_t debt_ns = get_debt_ns(limiter, now_ns - MIN(now_ns, MAX_BORROW_NS));

	return debt_ns + convert_to_ns(limiter, bytes) <= MAX_BORROW_NS;
}

bool rate_limiter_is_limiting(const struct rate_limiter *limiter)
{
	if (limiter->rate == 0)
		return false;
	uint64_t now_ns = task_get_time(&limiter->task);
	uint64_t wait_ns = TAILQ_EMPTY(&limiter->waiters) ? limiter->last_wait_ns : now_ns;

	return wait_ns >= limiter->busy_since_ns + MIN_LIMITING_TIME_NS &&
	       now_ns - wait_ns < LIMITING_HOLD_TIME_NS;
}
