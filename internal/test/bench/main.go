// Command bench runs Chandler and its peers in turn on the same work, and prints
// medians and ratios. Each run is a process of its own, so that none inherits
// another's heap. docs/performance.md has the figures and the method.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"text/tabwriter"
)

// figure is one thing that a run measured. Less is always better.
type figure struct {
	Name  string
	Value float64
}

type side struct {
	name string
	run  func() []figure
}

// work is done by each side. The first is compared with the others.
type work struct {
	name  string
	sides []side
}

func allWork() []work {
	return slices.Concat(queueWork, supervisorWork, shapeWork(), provisionerWork, unitsWork, recordsWork, remoteWork, tenantsWork, listScalingWork(), localWork, postgresWork(), clusterWork())
}

func main() {
	only := flag.String("run", "", "run only the work whose name matches this `pattern`")
	rounds := flag.Int("rounds", 5, "how often to run each side")
	one := flag.String("side", "", "run this one `work/side` in this process, and print JSON")
	profile := flag.String("cpuprofile", "", "with -side, write a CPU profile to this `file`")
	flag.Parse()
	log.SetFlags(0)
	if flag.Arg(0) == serveArgument {
		serve()
	}
	if flag.Arg(0) == leadModelsArgument {
		runReplica()
		return
	}
	if flag.Arg(0) == leadArgument {
		leadUntilTold()
		return
	}
	if *one != "" {
		runSide(*one, *profile)
		return
	}
	pattern, err := regexp.Compile(*only)
	if err != nil || *rounds < 1 {
		log.Fatal("-run must be a regular expression, and -rounds at least 1")
	}

	fmt.Printf("%s %s/%s, %d CPUs, medians of %d\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds)
	if *clusterScript == "" {
		fmt.Println("no cluster work: -cluster is not given")
	}
	if postgresWork() == nil {
		fmt.Println("no postgres work: PostgreSQL is not installed")
	}
	for _, w := range allWork() {
		if pattern.MatchString(w.name) {
			compare(w, *rounds)
		}
	}
}

func runSide(name, profile string) {
	if profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(profile))))
		defer pprof.StopCPUProfile()
	}
	for _, w := range allWork() {
		for _, s := range w.sides {
			if w.name+"/"+s.name == name {
				check(json.NewEncoder(os.Stdout).Encode(s.run()))
				return
			}
		}
	}
	log.Panicf("no side is called %q", name)
}

func compare(w work, rounds int) {
	runs := make([][][]figure, len(w.sides))
	for round := range rounds {
		for turn := range w.sides {
			i := (round + turn) % len(w.sides) // Each takes its turn at going first.
			command := append(launcher(w), must(os.Executable()), "-side", w.name+"/"+w.sides[i].name, "-cluster", *clusterScript)
			cmd := exec.Command(command[0], command[1:]...)
			cmd.Stderr = os.Stderr
			var figures []figure
			check(json.Unmarshal(must(cmd.Output()), &figures))
			runs[i] = append(runs[i], figures)
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\n", w.name)
	for _, s := range w.sides {
		fmt.Fprint(table, "\t", s.name)
	}
	for place, f := range runs[0][0] {
		first := median(runs[0], place)
		fmt.Fprintf(table, "\n  %s\t%s", f.Name, format(first))
		for _, other := range runs[1:] {
			value := median(other, place)
			if fmt.Fprint(table, "\t", format(value)); first >= 0.01 {
				fmt.Fprintf(table, " (%.2f×)", value/first)
			}
		}
	}
	fmt.Fprintln(table)
	check(table.Flush())
}

func median(runs [][]figure, place int) float64 {
	var values []float64
	for _, figures := range runs {
		values = append(values, figures[place].Value)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func format(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0")
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
