/* Reports a non-root uid to tcpdump, which would fail to drop privileges in a user namespace. */
#include <unistd.h>

constexpr uid_t NOBODY_UID = 65534;

uid_t getuid()
{
	return NOBODY_UID;
}

uid_t geteuid()
{
	return NOBODY_UID;
}
