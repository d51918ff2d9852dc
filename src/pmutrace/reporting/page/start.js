// Joins the page's parts to the choice of counter.

const data = JSON.parse(byId("data").textContent);
new Table(data.tables, data.reasons);
const pictures = [new Flame(data.flame), new Timeline(data.timelines)];
const firstWeighed = data.measures.findIndex((measure) => data.flame.own[measure.key].some(Boolean));
choice(byId("counters"), data.measures.map((measure) => measure.label), Math.max(0, firstWeighed), (chosen) => {
  for (const picture of pictures) picture.weigh(data.measures[chosen]);
});
