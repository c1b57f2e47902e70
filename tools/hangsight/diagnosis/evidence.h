// Fills in the parts that all findings share.
#pragma once

#include "diagnosis/stalls.h"
#include "model/findings.h"

namespace hangsight {

// A finding about one operation, with its members grouped by what they called, largest first.
pb::Finding FindingAt(const Job& job, const Place& place, pb::Finding::Kind kind);

void AddCulprit(pb::Finding& finding, const RankView& rank);

// Waits of the culprits' own are left out unless they are still running.
void AddWaits(pb::Finding& finding, const std::vector<Wait>& waits);

// One cause gives one finding: this joins `finding` to an earlier one that shares a culprit.
void AddOrMerge(std::vector<pb::Finding>& findings, pb::Finding finding);

}  // namespace hangsight
