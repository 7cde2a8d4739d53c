#include "link/admission.h"

#include "base/digest.h"

static struct error *create_relay_denial(const struct principal *principal, const char *action)
{
	return error_create(ERROR_REFUSED,
			    "node %s has no right to %s (relay in --authorized-keys)",
			    principal->name, action);
}

static struct error *check_connect_patterns(const struct principal *principal,
					    const struct forwarding *forwarding)
{
	struct connect_pattern pattern;

	for (size_t offset = 0; forwarding_get_next_pattern(forwarding, &offset, &pattern);)
		if (!principal_may_subscribe(principal, pattern.text))
			return principal_create_denial(principal, RIGHT_RECEIVE, pattern.text);
	return nullptr;
}

/* A peer that could do nothing must not use up a listener that accepts only one link. */
static struct error *check_any_right(const struct principal *principal, const struct hello *hello)
{
	enum pipe_right right = hello->role == ROLE_SENDER ? RIGHT_SEND : RIGHT_RECEIVE;
	enum pipe_right reverse_right = right == RIGHT_SEND ? RIGHT_RECEIVE : RIGHT_SEND;
	bool may_forward_in_reverse = hello->forwarding.operand_checksum != 0 &&
				      principal_has_any_right(principal, reverse_right);

	return principal_has_any_right(principal, right) || may_forward_in_reverse
		       ? nullptr
		       : principal_create_denial(principal, right, "any pipe");
}

struct error *admission_check_hello(const struct principal *principal, const struct hello *hello)
{
	if (!principal_is_restricted(principal))
		return nullptr;
	if (hello->role == ROLE_RELAY)
		return create_relay_denial(principal, "link as a relay");
	if (hello->role == ROLE_OBSERVER)
		return create_relay_denial(principal, "request --status");
	return forwarding_has_patterns(&hello->forwarding)
		       ? check_connect_patterns(principal, &hello->forwarding)
		       : check_any_right(principal, hello);
}

void admission_bind_node(const struct principal *principal, struct hello *hello)
{
	hello->node.name = principal->name;
	if (hello->role == ROLE_RELAY)
		return;
	struct digest_state state = digest_begin();

	digest_update(state, hello->claimed_id.bytes, ID_SIZE);
	digest_update(state, principal->name, strlen(principal->name));
	memcpy(hello->node.id.bytes, digest_finish(state).bytes, ID_SIZE);
}
