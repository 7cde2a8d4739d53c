#include "group/pass_origin.h"

#include "base/memory.h"

struct pass_origin *pass_origin_acquire(struct group_state *group,
					const struct transmitter *transmitter, const struct id *id)
{
	struct pass_origin *origin;

	LIST_FOREACH (origin, &group->pass_origins, entry)
		if (origin->transmitter == transmitter && id_is_equal(&origin->id, id))
			break;
	if (!origin) {
		origin = NEW(struct pass_origin);
		*origin = (struct pass_origin){ .transmitter = transmitter, .id = *id };
		LIST_INSERT_HEAD(&group->pass_origins, origin, entry);
	}
	origin->reference_count++;
	return origin;
}

void pass_origin_release(struct pass_origin *origin)
{
	if (!origin || --origin->reference_count > 0)
		return;
	LIST_REMOVE(origin, entry);
	free(origin);
}
