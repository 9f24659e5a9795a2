// What the scenarios share. Each is run by replicas_test.py under mpirun, and throws if a check fails.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tapeflow/distribute.hpp"

namespace tf = tapeflow;
using tf::distribute::LossReduction;
using tf::distribute::Replicas;
using Arguments = std::vector<std::string>;

/// Throws an error that says `what` unless the condition holds.
void require(bool holds, const std::string& what);
/// Throws unless `action` throws an error that contains `mention`.
void require_refusal(const std::string& mention, const std::function<void()>& action);

void batch_weights(const Arguments& arguments);
void empty_shards(const Arguments& arguments);
void everyday(const Arguments& arguments);
void drifting(const Arguments& arguments);
void exiting(const Arguments& arguments);
