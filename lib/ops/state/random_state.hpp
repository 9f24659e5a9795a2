// The keys of random ops. Only the op that hands out keys is stateful; every draw is a pure function of its key.
#pragma once

#include "tapeflow/extend/op_call.hpp"

namespace tapeflow {

/// A new key, as an int64[2]: the seed, and the number of keys that were handed out before it.
Tensor next_random_key();

/// Takes `count` keys at once, and gives the first. `count` is an int64 scalar, and is not negative.
Tensor reserve_random_keys(const Tensor& count);
/// The key that comes `offset` keys after `key`. For a vector of offsets it gives a key for each.
Tensor advance_key(const Tensor& key, const Tensor& offset);
/// Whether it is the op of `next_random_key` or of `reserve_random_keys`.
bool hands_out_random_keys(const OpDef& op);

/// Every random op takes its key as its second input.
inline constexpr int kRandomKeyInput = 1;

}  // namespace tapeflow
