#include "group/late_admission.h"

#include "base/memory.h"
#include "pipe/source_prefixes.h"

struct late_admission *late_admission_create(uint64_t now_ns)
{
	struct late_admission *admission = NEW(struct late_admission);

	admission->admitted_ns = now_ns;
	return admission;
}

void late_admission_destroy(struct late_admission *admission)
{
	if (admission)
		prefix_verifier_clear(&admission->verifier);
	free(admission);
}

void late_admission_handle_response(struct late_admission *admission, const struct pipe *pipe,
				    const struct response *response, uint64_t now_ns)
{
	if (admission->state == LATE_VERIFIED)
		return;
	if (response->kind == RESPONSE_ALL_QUERIED)
		admission->state = LATE_VERIFYING;
	prefix_verifier_handle_response(&admission->verifier, pipe, response, now_ns);
}

static void add_source_prefixes(struct prefix_verifier *verifier, struct pipe *pipe,
				uint64_t now_ns)
{
	while (prefix_verifier_needs_segment(verifier, pipe)) {
		struct prefix prefix = verifier->source_prefix;
		enum source_prefix_result result = source_prefixes_poll_next(pipe, &prefix);

		if (result == SOURCE_PREFIX_PENDING)
			return;
		if (result == SOURCE_PREFIX_FOUND)
			prefix_verifier_add_source_prefix(verifier, &prefix, now_ns);
		else
			prefix_verifier_end_source(verifier);
	}
}

bool late_admission_poll(struct late_admission *admission, struct pipe *pipe, struct task *task,
			 uint64_t timeout_ns)
{
	if (admission->state != LATE_VERIFYING)
		return false;
	add_source_prefixes(&admission->verifier, pipe, task_get_time(task));
	if (!prefix_verifier_poll(&admission->verifier, pipe, task, timeout_ns, &admission->kept))
		return false;
	prefix_verifier_clear(&admission->verifier);
	admission->state = LATE_VERIFIED;
	return true;
}
