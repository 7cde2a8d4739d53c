#include "base/budget.h"

#include "base/memory.h"

constexpr uint64_t AGGREGATE_RESERVE_DIVISOR = 4;

static uint64_t get_remainder(const struct budget *budget, uint64_t used_bytes)
{
	return budget->max_bytes - MIN(used_bytes, budget->max_bytes);
}

uint64_t budget_get_available(const struct budget *budget)
{
	return get_remainder(budget, budget->used_bytes);
}

uint64_t budget_get_fair_share(const struct budget *budget, uint64_t charged_bytes)
{
	return MIN(get_remainder(budget, budget->used_bytes - charged_bytes) / 2,
		   budget->max_bytes / (budget->user_count + (charged_bytes == 0)));
}

void budget_charge(struct budget *budget, uint64_t *charged_bytes, uint64_t new_bytes)
{
	budget->used_bytes = budget->used_bytes - *charged_bytes + new_bytes;
	budget->user_count = budget->user_count - (*charged_bytes > 0) + (new_bytes > 0);
	*charged_bytes = new_bytes;
}

uint64_t budget_get_aggregate_share(const struct budget *budget, uint64_t charged_bytes)
{
	return MIN(get_remainder(budget, budget->aggregate_bytes - charged_bytes) / 2,
		   get_remainder(budget, budget->used_bytes - charged_bytes));
}

uint64_t budget_get_upstream_share(const struct budget *budget, uint64_t charged_bytes)
{
	uint64_t reserved_bytes = budget->max_bytes / AGGREGATE_RESERVE_DIVISOR;
	struct budget reduced = *budget;

	reduced.used_bytes += reserved_bytes - MIN(budget->aggregate_bytes, reserved_bytes);
	return budget_get_fair_share(&reduced, charged_bytes);
}

void budget_charge_aggregate(struct budget *budget, uint64_t *charged_bytes, uint64_t new_bytes)
{
	budget->aggregate_bytes = budget->aggregate_bytes - *charged_bytes + new_bytes;
	budget_charge(budget, charged_bytes, new_bytes);
}
