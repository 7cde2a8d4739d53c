#include "net/address_lookup.h"

#include <string.h>

#include "base/memory.h"

struct address_lookup {
	struct job job;
	SLIST_ENTRY(address_lookup) entry;
	struct task *owner; /* nullptr if the lookup was destroyed while it was running */
	struct address address;
	struct address_list list;
	struct error *error;
	bool is_done;
};

static void resolve_address(struct job *job)
{
	struct address_lookup *lookup = CONTAINER_OF(job, struct address_lookup, job);

	lookup->error = address_resolve(&lookup->address, &lookup->list);
}

static void complete_lookup(struct job *job)
{
	struct address_lookup *lookup = CONTAINER_OF(job, struct address_lookup, job);

	lookup->is_done = true;
	if (lookup->owner)
		task_wake(lookup->owner);
	else
		address_lookup_destroy(lookup);
}

struct address_lookup *address_lookup_start(struct thread_pool *pool, const struct address *address,
					    struct task *owner)
{
	struct address_lookup *lookup = NEW(struct address_lookup);

	*lookup = (struct address_lookup){
		.job = { .execute = resolve_address, .complete = complete_lookup },
		.owner = owner,
		.address = *address,
	};
	thread_pool_submit(pool, &lookup->job);
	return lookup;
}

bool address_lookup_is_done(const struct address_lookup *lookup)
{
	return lookup->is_done;
}

struct error *address_lookup_finish(struct address_lookup *lookup, struct address_list *list)
{
	struct error *error = lookup->error;

	*list = lookup->list;
	free(lookup);
	return error;
}

void address_lookup_destroy(struct address_lookup *lookup)
{
	if (!lookup)
		return;
	lookup->owner = nullptr;
	if (!lookup->is_done)
		return;
	free(lookup->error);
	free(lookup->list.items);
	free(lookup);
}

void address_prefetch_add(struct address_prefetch *prefetch, struct thread_pool *pool,
			  const struct address *address, struct task *owner)
{
	if (address->kind != ADDRESS_HOSTNAME)
		return;
	struct address_lookup *lookup = address_lookup_start(pool, address, owner);

	SLIST_INSERT_HEAD(prefetch, lookup, entry);
}

bool address_prefetch_is_done(const struct address_prefetch *prefetch)
{
	const struct address_lookup *lookup;

	SLIST_FOREACH (lookup, prefetch, entry)
		if (!lookup->is_done)
			return false;
	return true;
}

struct error *address_prefetch_resolve(struct address_prefetch *prefetch,
				       const struct address *address, struct address_list *list)
{
	struct address_lookup *lookup;

	SLIST_FOREACH (lookup, prefetch, entry)
		if (lookup->is_done && lookup->address.port == address->port &&
		    strcmp(lookup->address.host, address->host) == 0) {
			SLIST_REMOVE(prefetch, lookup, address_lookup, entry);
			return address_lookup_finish(lookup, list);
		}
	return address_resolve(address, list);
}

void address_prefetch_clear(struct address_prefetch *prefetch)
{
	for (struct address_lookup *lookup; (lookup = SLIST_FIRST(prefetch));) {
		SLIST_REMOVE_HEAD(prefetch, entry);
		address_lookup_destroy(lookup);
	}
}
