package launch

import (
	"math"
	"slices"
	"strconv"
)

// OpenMPThreads is the variable that sizes OpenMP's pool, and most other numeric libraries' too.
const OpenMPThreads = "OMP_NUM_THREADS"

var (
	// AfterOpenMP are the variables of libraries that fall back on OpenMPThreads. They must not override a job's value for that.
	AfterOpenMP = []string{"BLIS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENBLAS_NUM_THREADS"}
	otherPools  = []string{"POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"}
)

// ThreadVariables keeps numeric libraries from starting a thread for every core of the machine.
// It leaves out those that the job's own variables decide.
func ThreadVariables(cpus float64, job map[string]string) map[string]string {
	variables := map[string]string{}
	if cpus <= 0 {
		return variables
	}
	names := otherPools
	if _, set := job[OpenMPThreads]; !set {
		names = slices.Concat(names, AfterOpenMP, []string{OpenMPThreads})
	}
	for _, name := range names {
		if _, set := job[name]; !set {
			variables[name] = strconv.Itoa(int(math.Ceil(cpus)))
		}
	}
	return variables
}
