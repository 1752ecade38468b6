def size_class($cents):
  if $cents >= 200000 then "large" elif $cents >= 50000 then "medium" else "small" end;

([.items[] | .quantity * .priceCents] | add) as $total
| {
  orderId: .id,
  status: (.status | sub("^ORDER_"; "") | ascii_downcase),
  mailDomain: (.customer.email | split("@")[1]),
  region: (.customer.address.country + "/" + .customer.address.city),
  vip: .customer.vip,
  currency,
  totalCents: $total,
  size: size_class($total),
  fragile: any(.items[].tags[]; . == "fragile"),
  lines: [.items[] | select(.quantity > 1) | {sku, cents: (.quantity * .priceCents)}],
  note
}
| if .note == null then del(.note) else . end
| if .lines == [] then del(.lines) else . end
