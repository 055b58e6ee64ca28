// node ask.mjs WAY MODEL QUESTION prints the reply's text and report. OPENAI_BASE_URL names the gateway.
import OpenAI from "openai";

const [way, model, question] = process.argv.slice(2);
const client = new OpenAI();
const asked = { model, temperature: 0 };
const chat = { ...asked, messages: [{ role: "user", content: question }] };
const completion = { ...asked, prompt: `user: ${question}\nassistant:` };
const response = { ...asked, input: question };

const ways = {
  async chat() {
    const { message } = (await client.chat.completions.create(chat)).choices[0];
    return [message.content, message.abstention];
  },
  async streamedChat() {
    const message = await client.chat.completions.stream(chat).finalMessage();
    return [message.content, message.abstention];
  },
  async completion() {
    const [choice] = (await client.completions.create(completion)).choices;
    return [choice.text, choice.abstention];
  },
  async streamedCompletion() {
    const steps = [];
    for await (const chunk of await client.completions.create({ ...completion, stream: true })) {
      steps.push(chunk.choices[0]);
    }
    return [steps.map((step) => step.text).join(""), steps.at(-1).abstention];
  },
  async response() {
    const reply = await client.responses.create(response);
    return [reply.output_text, reply.abstention];
  },
  async streamedResponse() {
    let text;
    const stream = client.responses.stream(response);
    stream.on("response.output_text.delta", (event) => (text = event.snapshot));
    const reply = await stream.finalResponse();
    return [text, reply.abstention];
  },
};

console.log(JSON.stringify(await ways[way]()));
