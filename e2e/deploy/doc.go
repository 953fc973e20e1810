// Package deploy tests what puts Paddock on hosts: the chart, the units, the
// alerts, the image's recipe and the installations.
package deploy
