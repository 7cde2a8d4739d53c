/* Drops the privileges that opening a live capture requires, before any packet is decoded. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct user_account {
	uid_t uid;
	gid_t gid;
};

/* Returns the current account; for root, that of the user who ran sudo, or else `nobody`. */
struct user_account privileges_select_account(void);

/* Permanently switches to `account`, and drops all capabilities. */
[[nodiscard]] struct error *privileges_drop_to_account(struct user_account account);
