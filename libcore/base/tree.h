/* Ordered sets: the red-black trees of <sys/tree.h>, with static functions. */
#pragma once

#include <sys/tree.h>

/* Three-way comparison of two numbers: -1, 0 or 1. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Returns the element after `previous`, the first if that is nullptr, or nullptr at the end. */
#define TREE_GET_NEXT(name, head, previous)                                                        \
	((previous) ? RB_NEXT(name, head, previous) : RB_MIN(name, head))

#define TREE_GENERATE(name, type, field, compare)                                                  \
	RB_GENERATE_INTERNAL(name, type, field, compare, [[maybe_unused]] static)
