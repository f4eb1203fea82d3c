package main

import "fmt"

func total(count int) string { return fmt.Sprint(count * 21) }

func main() { fmt.Println(total(2)) }
