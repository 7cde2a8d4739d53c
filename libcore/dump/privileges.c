#include "dump/privileges.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

constexpr uid_t OVERFLOW_ID = 65534; /* the kernel's default overflowuid */

struct user_account privileges_select_account(void)
{
	if (getuid() != 0)
		return (struct user_account){ getuid(), getgid() };

	const char *sudo_user = secure_getenv("SUDO_USER");
	const struct passwd *entry = sudo_user ? getpwnam(sudo_user) : nullptr;

	if (!entry || entry->pw_uid == 0)
		entry = getpwnam("nobody");
	if (!entry)
		return (struct user_account){ OVERFLOW_ID, OVERFLOW_ID };
	return (struct user_account){ entry->pw_uid, entry->pw_gid };
}

static bool switch_account(struct user_account account)
{
	/* A user namespace may map no other account, and its root has no privileges on the host. */
	if (setresgid(account.gid, account.gid, account.gid) != 0)
		return errno == EINVAL;
	return (geteuid() != 0 || setgroups(0, nullptr) == 0) &&
	       setresuid(account.uid, account.uid, account.uid) == 0;
}

struct error *privileges_drop_to_account(struct user_account account)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct no_capabilities[_LINUX_CAPABILITY_U32S_3] = {};

	if (switch_account(account) && syscall(SYS_capset, &header, no_capabilities) == 0 &&
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
		return nullptr;
	return error_create_from_errno(errno, "cannot drop privileges to user %u", account.uid);
}
